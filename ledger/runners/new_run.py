"""What the runs that the hook and `exec` start are given: the settings' plan and quota, and the `project` label."""

import os
from pathlib import Path

from ledger.common.models import LONGEST_NAME, validate
from ledger.common.text import plain
from ledger.config.settings import load_settings
from ledger.rules.budget.commands import AGENTS_OWN, Start
from ledger.rules.budget.events import PROJECT


def plan_in_settings(project: Path) -> str | None:
    """`project` is `Client.project`. A path is from the project's root, wherever the agent was started."""
    plan = load_settings(project, only="plan").plan
    return plan if plan in (None, AGENTS_OWN) else str(project.parent / os.path.expanduser(plan or ""))


def with_settings_plan(start: Start, project: Path) -> Start:
    if start.plan or start.parent or not (plan := plan_in_settings(project)):
        return start
    return _with(start, plan=plan)


def with_settings_quota(start: Start, project: Path) -> Start:
    """A subscription is a person's, so their own settings count under the service too."""
    if start.quota is not None or start.parent or not (quota := load_settings(project, only="quota").quota):
        return start
    return _with(start, quota=quota)


def with_project_label(start: Start, project: Path) -> Start:
    """`project` is `Client.project`. A label from `--label` or the settings wins, and a child needs none."""
    name = plain(project.parent.name)[:LONGEST_NAME].strip()
    if not name or start.parent or PROJECT in start.label or PROJECT in load_settings(project, only="labels").labels:
        return start
    return _with(start, label={PROJECT: name} | start.label)


def _with(start: Start, **changes: object) -> Start:
    return validate(Start, {field: getattr(start, field) for field in start.model_fields_set} | changes)
