"""The `project` label, by which the runs that the hook and `exec` start are reported and capped."""

from pathlib import Path

from ledger.common.models import LONGEST_NAME, validate
from ledger.common.text import plain
from ledger.config.settings import load_settings
from ledger.rules.budget.commands import Start

PROJECT = "project"


def with_project_label(start: Start, project: Path) -> Start:
    """`project` is `Client.project`. A label from `--label` or the settings wins, and a child needs none."""
    name = plain(project.parent.name)[:LONGEST_NAME].strip()
    if not name or start.parent or PROJECT in start.label or PROJECT in load_settings(project, only="labels").labels:
        return start
    given = {field: getattr(start, field) for field in start.model_fields_set}
    return validate(Start, given | {"label": {PROJECT: name} | start.label})
