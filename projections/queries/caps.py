"""The caps as they stand now, or as they stood at a statement's moment."""

from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import Protocol

from sqlite_utils import Database

from ledger.common.errors import Damaged, Forbidden, TooNew
from ledger.rules.budget.balances import Balances
from ledger.rules.budget.freeze import Freeze, Freezes
from ledger.rules.budget.state import Tree
from ledger.rules.caps.events import CAPS
from ledger.rules.caps.freezes import freeze_over
from ledger.store.history import CapsSnapshot, caps_at
from ledger.store.log import Log
from ledger.views.caps import CapList, CapView, cap_list
from ledger.views.status import Status, status
from ledger.views.totals import Total, Unknown
from projections.projector import last_seq, load_trees


class CapSource(Protocol):
    def caps(self) -> CapList: ...

    def status(self, run: str) -> Status: ...


class CapsNow:
    """They come from the ledger, as `cap list` does. If they cannot be read, a report says so and goes on."""

    def __init__(self, ledger: CapSource) -> None:
        self._ledger = ledger
        self.all: list[CapView] = []
        self.unreadable: str | None = None
        self.member: str | None = None  # who reads, if it is a member
        self.freezes: Freezes = ()
        self._hidden = False
        self._by_owner: dict[str, list[CapView]] = {}
        try:
            listed = ledger.caps()
            self.all, self.freezes = listed.caps, tuple(listed.freezes)
        except (Damaged, TooNew) as error:
            self.unreadable = str(error)
        except Forbidden:  # a runner sees only the caps that cover its own trees
            self._hidden = True

    def covering(self, tree: Tree) -> list[CapView]:
        if not (self.all or self._hidden):
            return []
        if (owner := repr(tree.owner)) not in self._by_owner:  # each costs a request
            found = self._ledger.status(tree.name)
            self._by_owner[owner], self.member = found.caps, found.member if self._hidden else None
        return self._by_owner[owner]

    def balances(self, tree: Tree) -> Balances | None:
        return None if self.unreadable else tuple(cap.balance for cap in self.covering(tree))

    def freeze(self, tree: Tree) -> Freeze | None:
        if self._hidden and tree.stopped_by and tree.stopped_by.freeze:  # it costs a request
            return self._ledger.status(tree.name).freeze
        return freeze_over(self.freezes, tree)

    def shown_with(self, trees: Iterable[Tree], *, only_theirs: bool = False) -> list[CapView]:
        """All of them or, for a token that may not list them, those that cover these trees."""
        if not (self._hidden or only_theirs):
            return self.all
        theirs = {(cap.name, cap.value or ""): cap for tree in trees for cap in self.covering(tree)}
        return [theirs[key] for key in sorted(theirs)]

    def in_step_with(self, db: Database, log: Log, now: datetime) -> "CapsNow":
        """As of the same events as these tables, so that a report can be made again."""
        caps = CapsNow(_Folded(db, log, now))
        if self._hidden:
            caps.unreadable = "this token may not read their history"
        return caps


class _Folded:
    def __init__(self, db: Database, log: Log, now: datetime) -> None:
        self._db, self._log, self._now = db, log, now

    @cached_property
    def _caps(self) -> CapsSnapshot:
        seq = last_seq(self._db, CAPS)
        return caps_at(self._log, seq) if seq else CapsSnapshot()

    def caps(self) -> CapList:
        accounts = self._caps.accounts
        return CapList(caps=cap_list(accounts, accounts, self._now), freezes=list(self._caps.freezes))

    def status(self, run: str) -> Status:
        return status(load_trees(self._db, [run])[run], run, self._now, self._caps.accounts, self._caps.freezes)


def spent_under(cap: CapView) -> Total:
    margin = None if cap.at_most is None else cap.at_most - cap.at_least
    return Total(cap.at_least, frozenset([] if cap.known else [Unknown(f"cap {cap.name} {cap.value}", 0, margin)]))
