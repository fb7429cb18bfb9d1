"""An agent's own task list, kept as the checkboxes that its run follows."""

import fcntl
import os
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from ledger.common.text import plain
from ledger.system.files import replacing

KEPT_SECONDS = 30 * 86_400
LONGEST_TITLE = 100


class _Task(Struct):
    session: str
    key: str | None  # None once it has left the agent's list
    title: str
    done: bool = False
    accepted: bool = False  # it is from an accepted plan, which the agent cannot tick
    taken_over: bool = False  # by a task of another session, until its own session shows that it is still at work


class _SavedList(Struct):
    tasks: list[_Task] = []
    criteria: int = 0


class TaskList:
    """A task that leaves the list stays as it was. A new task takes the place of one that was left open."""

    def __init__(self, file: Path, session: str) -> None:
        self.file, self.session = file, session

    def add(self, key: str, title: str) -> None:
        with self._editing() as saved:
            known = self._listed(saved).get(key)
            if known and known.title == _short(title) and not known.done:
                return  # a hook may get an event twice
            if known:  # the client has begun a new list
                known.key = None
            self._append(saved, key, title)

    def update(self, key: str, *, title: str | None = None, done: bool | None = None, deleted: bool = False) -> None:
        with self._editing() as saved:
            if task := self._listed(saved).get(key):
                task.title = task.title if title is None else _short(title)
                task.done = task.done if done is None else done
                task.key = None if deleted else key

    def replace(self, tasks: Iterable[tuple[str, bool]]) -> None:
        """For a client that sends its whole list, with no ids."""
        repeats, given = Counter[str](), {}
        for title, done in tasks:
            repeats[title := _short(title)] += 1
            given[f"{repeats[title]} {title}"] = title, done
        with self._editing() as saved:
            listed = self._listed(saved)
            for key in listed.keys() - given.keys():
                listed[key].key = None
            for key, (title, done) in given.items():
                (listed.get(key) or self._append(saved, key, title)).done = done

    def replace_or_warn(self, tasks: Iterable[tuple[str, bool]]) -> None:
        """For `exec`, which must go on to record the cost."""
        try:
            self.replace(tasks)
        except OSError as error:
            print(plain(f"runtab: cannot keep the agent's task list: {error}"), file=sys.stderr)

    def accept(self, titles: Iterable[str], criteria: int) -> None:
        """The plan's tasks are the list until the agent makes its own, and are done when that is."""
        with self._editing() as saved:
            saved.tasks = [task for task in saved.tasks if not task.accepted or task.done]
            saved.tasks += [_Task(self.session, None, _short(title), accepted=True) for title in titles]
            saved.criteria = max(saved.criteria, criteria)

    def _listed(self, saved: _SavedList) -> dict[str, _Task]:
        return {task.key: task for task in saved.tasks if task.key and task.session == self.session}

    def _append(self, saved: _SavedList, key: str, title: str) -> _Task:
        new = _Task(self.session, key, _short(title))
        left = [task for task in saved.tasks if not (task.done or task.key)]
        left += [task for task in saved.tasks if task.session != self.session and not (task.done or task.taken_over)]
        if old := min(left, key=lambda task: task.title != new.title, default=None):
            old.taken_over = True
            saved.tasks = [task for task in saved.tasks if task.key or not task.taken_over]
        saved.tasks.append(new)
        return new

    @contextmanager
    def _editing(self) -> Iterator[_SavedList]:
        self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        state, folder = self.file.with_suffix(".json"), os.open(self.file.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # the hooks of parallel tool calls
            if not state.exists():
                _prune(self.file.parent)
            saved = _load(state)
            for task in self._listed(saved).values():
                task.taken_over = False
            was_open = [task for task in self._listed(saved).values() if not task.done]
            yield saved
            if any(task.done for task in was_open) and all(task.done for task in self._own(saved)):
                for task in saved.tasks:
                    task.done |= task.accepted
            for path, content in (state, msgspec.json.encode(saved)), (self.file, _checkboxes(saved).encode()):
                with replacing(path, durable=False) as file:
                    file.write(content)
        finally:
            os.close(folder)

    def _own(self, saved: _SavedList) -> list[_Task]:
        return [task for task in saved.tasks if task.session == self.session and not task.accepted]


def _checkboxes(saved: _SavedList) -> str:
    tasks = (f'- [{"x" if task.done else " "}] "{task.title}"\n' for task in saved.tasks if not task.taken_over)
    return "".join(tasks) + "\n## Acceptance criteria\n" * bool(saved.criteria) + "- Met\n" * saved.criteria


def _load(path: Path) -> _SavedList:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_SavedList)
    except (FileNotFoundError, msgspec.DecodeError):
        return _SavedList()


def _short(title: str) -> str:
    return plain(" ".join(title.encode(errors="replace").decode().split()))[:LONGEST_TITLE]


def _prune(folder: Path) -> None:
    for path in folder.iterdir():
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > KEPT_SECONDS:
                path.unlink()
