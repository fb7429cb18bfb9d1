"""The ledger as one token may read it: its log, its tables and its caps. All go by the directory's `visible_to`."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cached_property
from typing import TypeVar, cast

from sqlite_utils import Database

from ledger.common.errors import Forbidden
from ledger.engine.boundary import Caller
from ledger.rules.access.roles import may, require
from ledger.rules.budget.commands import StatusQuery
from ledger.rules.caps.commands import ListCaps
from ledger.service.service import Service
from ledger.store.imports import IMPORT
from ledger.store.log import RUN, TREE, Notification, StoredEvent
from ledger.views.caps import CapList
from ledger.views.status import Status
from projections.narrowing import narrow_to
from projections.questions import Answer, Question, SpendingOn, WriteReport

T = TypeVar("T")


class Visible:
    """For one request."""

    def __init__(self, service: Service, who: Caller) -> None:
        self._service, self._who, self._sees_all = service, who, may(who.token, "read_events")
        self._directory = service.backend.trees.directory
        self.log = service.backend.log  # all of it: read only what the tables point to

    def now(self) -> datetime:
        return self._service.backend.now()

    def caps(self) -> CapList:
        return cast(CapList, self._service.ask(ListCaps(), self._who))

    def status(self, run: str) -> Status:
        return cast(Status, self._service.ask(StatusQuery(run=run), self._who))

    def read(self, query: Callable[[Database], T]) -> T:
        """From the service's projection, in one of the readers' threads."""

        def narrowed(db: Database) -> T:
            if not self._sees_all:
                narrow_to(db, self._names[TREE])
            return query(db)

        return self._service.readers.read(narrowed)

    def answer(self, question: Question) -> Answer:
        """A total of some of the trees must not pass for the whole ledger's."""
        answer = self.read(lambda db: question.answer(db, self))
        totals_all = isinstance(question, SpendingOn) or (isinstance(question, WriteReport) and not question.root)
        if totals_all and not self._sees_all:
            answer.warnings.append("Only this token's own runs are counted. An auditor's token sees them all.")
        return answer

    def select(self, stream: str, *, gt: int | None, lte: int | None, desc: bool, limit: int) -> Sequence[StoredEvent]:
        """Histories, and the index of runs. The other indexes are never shown."""
        if not stream.startswith((TREE, RUN)):
            raise Forbidden("no token may read that stream")
        if not (self._sees_all or self._directory.visible_to(self._who.token, stream.partition(":")[2])):
            is_absent = self._who.role != "agent" and not self.log.select(stream, limit=1)
            require(self._who.token, "read_events", own=is_absent)
            return []
        return self.log.select(stream, gt=gt, lte=lte, desc=desc, limit=limit)

    def streams(self, prefix: str) -> dict[str, int]:
        if prefix not in (TREE, RUN):
            raise Forbidden("no token may list those streams")
        if self._sees_all:
            return self.log.streams(prefix)
        last = self.log.last_rows(prefix + name for name in self._names[prefix])
        return {stream.removeprefix(prefix): last[stream].originator_version for stream in sorted(last)}

    def after(self, position: int, limit: int) -> Sequence[Notification]:
        """Histories, and when they were imported."""
        shown: list[Notification] = []
        last = self.log.last_position()  # before the directory is asked, so that it lists every tree up to there
        while len(shown) < limit and position < last and (rows := self.log.after(position, max(limit, 100))):
            followed = (row for row in rows if row.id <= last and str(row.originator_id).startswith((TREE, IMPORT)))
            shown += [row for row in followed if self._shows(str(row.originator_id))]
            position = rows[-1].id
        return shown[:limit]

    def _shows(self, stream: str) -> bool:
        return self._sees_all or stream.partition(":")[2] in self._names[TREE]

    @cached_property
    def _names(self) -> dict[str, set[str]]:
        trees = self._directory.visible_to(self._who.token)
        return {TREE: {tree.name for tree in trees}, RUN: {run for tree in trees for run in tree.runs}}
