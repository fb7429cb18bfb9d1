"""The plan that the settings give to the runs that the hook and `exec` start."""

import os
from pathlib import Path

from ledger.common.models import validate
from ledger.config.settings import load_settings
from ledger.rules.budget.commands import AGENTS_OWN, Start


def plan_in_settings(project: Path) -> str | None:
    """`project` is `Client.project`. A path is from the project's root, wherever the agent was started."""
    plan = load_settings(project, only="plan").plan
    return plan if plan in (None, AGENTS_OWN) else str(project.parent / os.path.expanduser(plan or ""))


def with_settings_plan(start: Start, project: Path) -> Start:
    if start.plan or start.parent or not (plan := plan_in_settings(project)):
        return start
    return validate(Start, {field: getattr(start, field) for field in start.model_fields_set} | {"plan": plan})
