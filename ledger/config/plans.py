"""A plan's size, counted from its file or from a spec's folder."""

import os
from collections.abc import Sequence
from pathlib import Path

from ledger.budget.events import PlanCounts
from ledger.common.errors import InvalidInput
from ledger.config.plans_found import Found, naming
from ledger.config.plans_json import read_json
from ledger.config.plans_markdown import read_markdown
from ledger.system.files import read_text

LARGEST_PLAN = 1024 * 1024
TASK_FILES = "tasks.md", "prd.json", "tasks.json", "tasks/tasks.json", "plan.md"  # spec-kit's plan.md is its design
SPEC_FILES = "spec.md", "requirements.md"
_CRITERIA_FORM = 'a list under a heading such as "Acceptance criteria"'


def count_plan(path: Path, criteria_path: Path | None = None, *, with_spec: bool = True) -> PlanCounts:
    """The criteria are those of `criteria_path`, else of the folder's spec, else of the plan itself."""
    file = _file_at(path, TASK_FILES)
    found = _read(file)
    if not found.tasks:
        # A plan of no tasks is all done and earns the grace, which the wrong file must not do.
        raise InvalidInput(" ".join([_why_no_tasks(file, found), *found.notes]))
    done = _done(found)
    if file != path:
        found.notes.insert(0, f"The tasks are from {file.relative_to(path)}.")
    if criteria_path:
        if not (criteria := _read(_file_at(criteria_path, SPEC_FILES)).criteria):
            raise InvalidInput(f"{criteria_path} has no criteria: expected {_CRITERIA_FORM}")
        _replace_criteria(found, criteria)
    elif with_spec and (spec := _first_in(path, SPEC_FILES)):
        if criteria := _read(spec).criteria:
            found.notes.insert(1, f"The criteria are from {spec.name}.")
            _replace_criteria(found, criteria)
        else:
            found.notes.append(f"{spec.name} has no criteria: expected {_CRITERIA_FORM}.")
    return PlanCounts(tasks=len(found.tasks), criteria=found.criteria, done=done, notes=tuple(found.notes))


def _file_at(path: Path, names: Sequence[str]) -> Path:
    if file := _first_in(path, names) if os.path.isdir(path) else path:
        return file
    raise InvalidInput(f"the folder {path} has none of {', '.join(names)}; name the file")


def _first_in(folder: Path, names: Sequence[str]) -> Path | None:
    return next((folder / name for name in names if os.path.isfile(folder / name)), None)


def _read(path: Path) -> Found:
    text = read_text(path, LARGEST_PLAN)
    return read_json(text, path) if path.suffix.lower() == ".json" else read_markdown(text)


def _done(found: Found) -> int:
    """Open optional tasks count as done once all the others are. Where there are no others, they are the work."""
    required = [task for task in found.tasks if not task.optional]
    skipped = [task.place for task in found.tasks if task.optional and not task.done]
    if required and skipped:
        places = naming(found.place, skipped)
        if all(task.done for task in required):
            found.notes.append(f"Optional tasks left open count as done, because all the others are done: {places}.")
            return len(found.tasks)
        found.notes.append(f'Optional tasks left open will not hold back "all done": {places}.')
    return sum(task.done for task in found.tasks)


def _replace_criteria(found: Found, criteria: int) -> None:
    if found.criteria not in (0, criteria):
        found.notes.append(f"The criteria in the file of tasks ({found.criteria:,}) were not added.")
    found.criteria = criteria


def _why_no_tasks(file: Path, found: Found) -> str:
    if found.criteria:
        return f"{file} has criteria but no tasks; give it as --criteria-file, and the tasks as --file."
    what = "checkboxes such as `- [ ] task` or headings such as `### Task 1`" if found.place == "line" else "tasks"
    return f"{file} has no {what}; for no tasks, give the numbers, as in --tasks 0."
