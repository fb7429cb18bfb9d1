"""A plan's size, counted from its file or from a spec's folder."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from ledger.common.errors import InvalidInput
from ledger.common.models import LONGEST_TEXT
from ledger.common.text import plain
from ledger.config.plans.found import Found, Task, naming
from ledger.config.plans.json_plans import read_json
from ledger.config.plans.markdown import read_markdown
from ledger.rules.budget.events import MOST_FOLLOWED, PlanCounts
from ledger.system.files import read_text

LARGEST_PLAN = 1024 * 1024
TASK_FILES = "tasks.md", "prd.json", "tasks.json", "tasks/tasks.json", "plan.md"  # spec-kit's plan.md is its design
SPEC_FILES = "spec.md", "requirements.md"
_CRITERIA_FORM = 'a list under a heading such as "Acceptance criteria"'


def count_plan(path: Path, criteria_path: Path | None = None, *, with_spec: bool = True) -> PlanCounts:
    return _counts(read_plan(path, criteria_path, with_spec=with_spec))


def look_at_plan(path: Path) -> PlanCounts:
    """For a followed plan, which may be missing or half-written at any moment."""
    try:
        found = read_plan(path)
        if len(found.tasks) > MOST_FOLLOWED:
            raise InvalidInput(f"{path} has over {MOST_FOLLOWED:,} tasks, which is too many to follow")
    except InvalidInput as error:
        why = plain(str(error))[:LONGEST_TEXT] if os.path.exists(path) else "The plan's file is not there yet."
        return PlanCounts(tasks=0, criteria=0, done=0, notes=(why,))
    ids, still_open = _ids(found.tasks), set(open_tasks(found))
    return _counts(found).model_copy(
        update={
            "open": tuple(key for key, task in ids.items() if task in still_open),
            "others": tuple(key for key, task in ids.items() if task not in still_open),
            "next": next((task.name for task in open_tasks(found)), None),
            "unended": next((key for key, task in ids.items() if task.place == found.last_line), None),
        }
    )


def open_tasks(found: Found) -> list[Task]:
    """Optional tasks hold nothing back, unless there are no others: then they are the work."""
    required = [task for task in found.tasks if not task.optional]
    return [task for task in required or found.tasks if not task.done]


def read_plan(path: Path, criteria_path: Path | None = None, *, with_spec: bool = True) -> Found:
    """The criteria are those of `criteria_path`, else of the folder's spec, else of the plan itself."""
    file = _file_at(path, TASK_FILES)
    found = _read(file)
    if not found.tasks:
        # A plan of no tasks is all done and earns the grace, which the wrong file must not do.
        raise InvalidInput(" ".join([_why_no_tasks(file, found), *found.notes]))
    _note_optional(found)
    if file != path:
        found.file = file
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
    return found


def _counts(found: Found) -> PlanCounts:
    done = sum(task.done for task in found.tasks) if open_tasks(found) else len(found.tasks)
    return PlanCounts(tasks=len(found.tasks), criteria=found.criteria, done=done, notes=tuple(found.notes))


def _ids(tasks: list[Task]) -> dict[str, Task]:
    """By a task's first line, so that it keeps its id when it moves, and the log stays small."""
    ids, repeats = {}, Counter[str]()
    for task in tasks:
        repeats[words := " ".join(task.title.partition("\n")[0].split())] += 1
        ids[sha256(f"{repeats[words]} {words}".encode(errors="replace")).hexdigest()[:10]] = task
    return ids


def _file_at(path: Path, names: Sequence[str]) -> Path:
    if file := _first_in(path, names) if os.path.isdir(path) else path:
        return file
    raise InvalidInput(f"the folder {path} has none of {', '.join(names)}; name the file")


def _first_in(folder: Path, names: Sequence[str]) -> Path | None:
    return next((folder / name for name in names if os.path.isfile(folder / name)), None)


def _read(path: Path) -> Found:
    text = read_text(path, LARGEST_PLAN)
    if path.suffix.lower() == ".json":
        return read_json(text, path)
    return replace(read_markdown(text), last_line=str(text.count("\n") + 1))


def _note_optional(found: Found) -> None:
    left = open_tasks(found)
    skipped = [task.place for task in found.tasks if task.optional and not task.done]
    if skipped and not all(task.optional for task in found.tasks):
        said = 'will not hold back "all done"' if left else "count as done, because all the others are done"
        found.notes.append(f"Optional tasks left open {said}: {naming(found.place, skipped)}.")


def _replace_criteria(found: Found, criteria: int) -> None:
    if found.criteria not in (0, criteria):
        found.notes.append(f"The criteria in the file of tasks ({found.criteria:,}) were not added.")
    found.criteria = criteria


def _why_no_tasks(file: Path, found: Found) -> str:
    if found.criteria:
        return f"{file} has criteria but no tasks; give it as --criteria-file, and the tasks as --file."
    what = "checkboxes such as `- [ ] task` or headings such as `### Task 1`" if found.place == "line" else "tasks"
    return f"{file} has no {what}; for no tasks, give the numbers, as in --tasks 0."
