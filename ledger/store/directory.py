"""Which trees there are, and whose: so that nothing need load every tree to find those of one token."""

from collections import defaultdict
from datetime import datetime
from pathlib import Path
from threading import Lock
from typing import Annotated, Any

import msgspec

from ledger.rules.access.roles import may, owns
from ledger.rules.access.tokens import Token
from ledger.rules.budget.events import Owner, RunClosed, RunStarted
from ledger.store.log import PAGE, TREE, Notification, StoredLog, text_of
from ledger.system import cache

SAVE_AFTER_ROWS = 20_000


class Listing(msgspec.Struct, array_like=True, gc=False):
    name: str
    started: datetime
    owner: Owner  # nobody, unless a token started it
    runs: list[str]
    is_closed: bool = False


class _Followed(msgspec.Struct):
    position: int = 0
    checksum: int = 0
    trees: list[Listing] = []


class _Inputs(msgspec.Struct):
    owner: dict[str, Any] | None = None


class _Data(msgspec.Struct):
    given: _Inputs | None = None


class _Start(msgspec.Struct):
    """The little that is needed of the event, most of which is a policy."""

    run: str
    at: Annotated[datetime, msgspec.Meta(tz=True)]
    data: _Data

    @property
    def owner(self) -> Owner:
        stated = (self.data.given and self.data.given.owner) or {"user": ""}
        return msgspec.convert([stated.get(name, Owner._field_defaults.get(name)) for name in Owner._fields], Owner)


class Directory:
    """It follows the log's starts and closes. Threads may share one."""

    def __init__(self, log: StoredLog) -> None:
        self._log, self._lock = log, Lock()
        self._begin(_Followed())

    def visible_to(self, token: Token | None, run: str | None = None) -> list[Listing]:
        """The trees that the token may read, in the log's order. With a `run`, only the one that has it."""
        with self._lock:
            self._follow()
            if token is None or may(token, "read_events"):
                return list(self._followed.trees) if run is None else self._with_run(run)
            run = token.run if run is None else run
            trees = self._by_user.get(token.user, []) if run is None else self._with_run(run)
            return [tree for tree in trees if owns(token, tree)]

    def _with_run(self, run: str) -> list[Listing]:
        return [self._by_run[run]] if run in self._by_run else []

    def _begin(self, followed: _Followed) -> None:
        self._followed, self._saved_at, self._is_whole = followed, followed.position, True
        self._by_run: dict[str, Listing] = {}
        self._by_user = defaultdict[str, list[Listing]](list)
        for tree in followed.trees:
            self._index(tree)

    def _index(self, tree: Listing) -> None:
        self._by_user[tree.owner.user].append(tree)
        for run in tree.runs:
            self._by_run[run] = tree

    def _follow(self) -> None:
        last = self._log.last_position()
        if not self._followed.position and (saved := cache.load(self._file, _Followed)):
            self._begin(saved)
        if self._log.checksum_at(self._followed.position) != self._followed.checksum:
            self._begin(_Followed())
        followed = self._followed
        while followed.position < last:
            rows = self._log.after_of_types(followed.position, last, [RunStarted.type, RunClosed.type])
            position = rows[-1].id if len(rows) == PAGE else last
            followed.position, followed.checksum = position, self._log.checksum_at(position)
            for row in rows:
                try:
                    self._take(row)
                except (msgspec.MsgspecError, UnicodeError, RecursionError):  # whose it is cannot be told
                    self._is_whole = False  # and it may be mended, so the next process must look again
        if self._is_whole and followed.position - self._saved_at > SAVE_AFTER_ROWS:
            cache.save(self._file, followed)
            self._saved_at = followed.position

    def _take(self, row: Notification) -> None:
        name = str(row.originator_id).removeprefix(TREE)
        tree = self._by_run.get(name)
        if row.topic == RunClosed.type:
            if tree:
                tree.is_closed = True
            return
        start = msgspec.json.decode(text_of(row), type=_Start)
        if row.originator_version == 1:
            self._followed.trees.append(tree := Listing(name, start.at, start.owner, [name]))
            self._index(tree)
        elif tree:
            tree.runs.append(start.run)
            self._by_run.setdefault(start.run, tree)

    @property
    def _file(self) -> Path:
        return self._log.side_folder / "directory"
