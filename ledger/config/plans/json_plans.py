"""Plans in JSON: Ralph's `prd.json` and Taskmaster's `tasks.json`."""

import os
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ledger.common.errors import InvalidInput
from ledger.config.plans.found import Found, Task, naming
from ledger.system.files import LARGEST_YAML, read_text


class _Entry(Struct, rename="camel"):
    id: int | str | None = None
    title: Any = None
    passes: bool | None = None
    status: str | None = None
    acceptance_criteria: list[Any] | str | None = None
    subtasks: "list[_Entry] | None" = None


class _State(Struct, rename="camel"):
    current_tag: str = "master"


def read_json(text: str, path: Path) -> Found:
    found, lists = Found("task"), _task_lists(_decode(text, dict[str, Any] | list[Any], path))
    if not lists:
        raise InvalidInput(f"{path} is no plan: expected Ralph's `userStories` or Taskmaster's `tasks`")
    name = next(iter(lists)) if len(lists) == 1 else _current_tag(path)
    if name not in lists:
        raise InvalidInput(f"{path} has several lists of tasks, and none is Taskmaster's current tag, {name!r}")
    if others := [repr(other) for other in lists if other != name and lists[other]]:
        found.notes.append(f"Only the tag {name[:40]!r} was counted, and not the {naming('tag', others)}.")
    _add(found, _decode(msgspec.json.encode(lists[name]).decode(), list[_Entry], path))
    return found


def _task_lists(document: dict[str, Any] | list[Any]) -> dict[str, Any]:
    """By tag, or by key in a file without tags."""
    if isinstance(document, list):
        return {"tasks": document}
    own = {key: document[key] for key in ("userStories", "tasks") if isinstance(document.get(key), list)}
    return own | {tag: held["tasks"] for tag, held in document.items() if isinstance(held, dict) and "tasks" in held}


def _current_tag(path: Path) -> str:
    state = path.absolute().parent.parent / "state.json"  # .taskmaster/state.json, beside tasks/tasks.json
    text = read_text(state, LARGEST_YAML) if os.path.isfile(state) else "{}"
    return str(_decode(text, _State, state).current_tag)


def _add(found: Found, entries: list[_Entry], parent: str = "", in_cancelled: bool = False) -> None:
    for number, entry in enumerate(entries, 1):
        place, status = f"{parent}{entry.id or number}", (entry.status or "").lower()
        done = status in ("done", "completed") if entry.passes is None else entry.passes
        cancelled = in_cancelled or status == "cancelled"
        found.tasks.append(
            Task(
                place if place.isprintable() else ascii(place),
                f"{place} {entry.title or ''}".strip(),
                done,
                optional=cancelled,
            )
        )
        criteria = entry.acceptance_criteria or []
        found.criteria += sum(map(bool, criteria.splitlines() if isinstance(criteria, str) else criteria))
        _add(found, entry.subtasks or [], f"{place}.", cancelled)


def _decode(text: str, kind: Any, path: Path) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidInput(f"cannot read {path} as a plan: {error}") from None
