"""The alerts in the log, from a place on. The log alone decides them, so any server can go on from any place."""

import logging
from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import localcontext
from functools import partial
from typing import NamedTuple

from ledger.common.errors import Damaged
from ledger.common.money import EXACT
from ledger.rules.budget.balances import Balance, Balances
from ledger.rules.budget.commands import RepriceTree
from ledger.rules.budget.events import CheckDecided, CostCorrected, Event, RaiseRequested, Record
from ledger.rules.budget.freeze import Freeze
from ledger.rules.budget.state import Tree
from ledger.rules.caps import events as caps
from ledger.rules.caps.accounts import SHARED, SKEW, balances_of, covering
from ledger.rules.caps.freezes import freeze_over
from ledger.service.alerts.messages import (
    Alert,
    ask_alert,
    cap_alert,
    correction_alert,
    extension_alert,
    freeze_alert,
    may_yet_be_verified,
    no_room_alert,
    notice_alert,
    price_alert,
    raise_alert,
    starts_a_wait,
    stopping_caps,
    wait_alert,
)
from ledger.store.history import CapsSnapshot, Snapshot, caps_at, history
from ledger.store.log import PAGE, TREE, Notification, StoredLog, line_of, text_of
from ledger.store.repository import Repository

logger = logging.getLogger("runtab.alerts")

_OF_CAPS = (
    *(caps.CapPosted, caps.CapSet, caps.CapExtended, caps.CapRemoved, caps.CapsRecounted, caps.CapsCarried),
    *(caps.CapAsked, caps.CapDeclined, caps.FreezeSet, caps.FreezeLifted),
)
_TOPICS = [kind.type for kind in (CheckDecided, RaiseRequested, CostCorrected, *_OF_CAPS)]
_STOPPED = b'"decision":"BLOCK"', b'"decision":"REQUIRE_APPROVAL"'
_NOTIFIES = b'"notify":['
_PAGE_BACK = 16
_LATEST_POSTINGS = 200
TIME_TO_VERIFY = timedelta(seconds=60)  # for a runner to halt its agent and begin
ONE_REPRICING = timedelta(minutes=10)


class _TooSoon(Exception):
    """The log does not yet show whether a stopped run needs a person."""


class Place(NamedTuple):
    """The rows beyond `position` were committed after `since`, so one that is much older came with an import."""

    position: int
    since: datetime


class Feed:
    """It fetches no spend or reading, parses no routine check, and folds a tree only for an alert."""

    def __init__(self, log: StoredLog, place: Place) -> None:
        self._log, self._trees, self.place = log, Repository(log), place
        self._caps = CapsSnapshot()
        self._repricing: tuple[object, int, datetime] | None = None  # what was asked, and its first row and time
        self._without_room: dict[tuple[str, str | None], tuple[object, int]] = {}  # its state, and the row that told
        self.is_behind = False

    def read(self, now: datetime) -> list[tuple[Alert, Place]]:
        """The next page's alerts, each with the place to go on from once it has been sent."""
        (position, since), last = self.place, self._log.last_position()
        stop, found = min(last, position + PAGE), []
        if stop > position:
            with localcontext(EXACT):
                for row in self._log.database.recorder.select_notifications(position + 1, PAGE, stop, _TOPICS):
                    try:
                        if alert := self._alert_for(row, since - SKEW, now):
                            found.append((alert, Place(row.id, since)))
                    except _TooSoon:
                        self.is_behind, self.place = False, Place(row.id - 1, since)
                        return found
                    except Damaged as error:  # no retry mends it, and the other trees still need their alerts
                        logger.error("an alert may be missing: %s", error)
        self.is_behind = stop < last
        self.place = Place(stop, since if self.is_behind else now)
        return found

    def _alert_for(self, row: Notification, oldest: datetime, now: datetime) -> Alert | None:
        if row.topic == CheckDecided.type and not any(stopped in text_of(row) for stopped in (*_STOPPED, _NOTIFIES)):
            return None
        line = line_of(row)
        record, event = line.record, line.record.data
        if record.at < oldest:
            return None
        if isinstance(event, CheckDecided) and event.command.unpriced:
            return price_alert(record, event.command.unpriced, self._tree_at(record))
        if isinstance(event, CheckDecided) and event.notify:
            return notice_alert(record, event, self._tree_at(record))
        if isinstance(event, CheckDecided):
            if not starts_a_wait(event, self._before(record)):
                return None
            tree = self._tree_at(record)
            if tree.owner.first_use:
                return None
            if full := stopping_caps(event):
                return self._no_room_alert(row.id, record, full, tree)
            went_on = may_yet_be_verified(event, tree) and self._went_on_to_verify(record, now)
            return None if went_on else wait_alert(record, event, tree)
        if isinstance(event, RaiseRequested):
            tree = self._tree_at(record)
            follows_a_grant = tree.owner.first_use and not record.role
            return None if follows_a_grant else raise_alert(record, event, tree, *self._over(tree, now))
        if isinstance(event, CostCorrected):
            is_told = self._continues_a_repricing(row.id, record, event)
            if is_told:
                return None
            tree = self._tree_at(record)
            return correction_alert(record, event, tree, *self._over(tree, now))
        before = self._caps if self._caps.seq == record.seq - 1 else caps_at(self._log, record.seq - 1)
        self._caps = before.then(line)
        if isinstance(event, caps.FreezeEvent):
            return freeze_alert(record, event, before.freezes)
        if isinstance(event, caps.CapAsked):
            return ask_alert(event, self._caps.accounts[event.name])
        if isinstance(event, caps.CapExtended):
            return extension_alert(record, event, self._caps.accounts[event.command.name])
        runs_under = partial(self._runs_under, until=record.seq)
        return cap_alert(event, before.accounts, self._caps.accounts, record.at, self._is_members, runs_under)

    def _no_room_alert(self, position: int, record: Record[Event], full: Balances, tree: Tree) -> Alert | None:
        """A cap that is used up has said so. One that only lacks room says so once, or twice if a server takes over."""
        if any(balance.at_least >= balance.amount for balance in full):
            return None
        for balance in full:
            state, allowance = (balance.amount, balance.resets), (balance.name, balance.value)
            told, first = self._without_room.get(allowance, (None, position))
            if told != state or first == position:
                self._without_room[allowance] = state, position
                return no_room_alert(record, balance, tree, self._runs_under(balance))
        return None

    def _runs_under(self, balance: Balance, until: int | None = None) -> list[str]:
        """Those that have lately spent or held its money, the latest first."""
        rows = self._log.select(TREE + caps.CAPS, lte=until, desc=True, limit=_LATEST_POSTINGS)
        posted = (event for row in rows if isinstance(event := line_of(row).record.data, caps.CapPosted))
        value = balance.value or SHARED
        return list(dict.fromkeys(each.posting.tree for each in posted if each.under.get(balance.name) == value))

    def _over(self, tree: Tree, now: datetime) -> tuple[Balances, Freeze | None]:
        """As they are now, since the reader will act on them. Those that the stopping check saw may be long gone."""
        accounts, _, _, freezes = self._trees.caps.current()
        return balances_of(accounts, covering(accounts, tree.owner), now), freeze_over(freezes, tree)

    def _is_members(self, tree: str) -> bool:
        return self._trees.tree_of(tree).owner.is_member

    def _continues_a_repricing(self, position: int, record: Record[Event], event: CostCorrected) -> bool:
        """It has an event in each tree, and deserves one alert. A server that takes over midway sends a second."""
        if not isinstance(ask := event.command, RepriceTree):
            return False
        asked = record.writer, record.inside_agent, ask.model, ask.reason
        earlier, first, began = self._repricing or (None, position, record.when)
        if asked == earlier and position > first and abs(record.when - began) < ONE_REPRICING:
            return True
        self._repricing = asked, position, record.when
        return False

    def _went_on_to_verify(self, record: Record[Event], now: datetime) -> bool:
        for line in self._log.lines(record.tree, after=record.seq):
            if line.record.at - record.at > TIME_TO_VERIFY:
                return False
            if isinstance(event := line.record.data, CheckDecided) and event.decision == "ALLOW":
                return event.command.stage == "verify"
        if abs(now - record.when) < TIME_TO_VERIFY:
            raise _TooSoon
        return False

    def _before(self, record: Record[Event]) -> Iterator[Event]:
        """The tree's earlier events, the latest first."""
        for seq in range(record.seq - 1, 0, -_PAGE_BACK):
            for row in self._log.select(TREE + record.tree, lte=seq, desc=True, limit=_PAGE_BACK):
                yield line_of(row).record.data

    def _tree_at(self, record: Record[Event]) -> Tree:
        snapshot = self._trees.recent(record.tree)
        if snapshot.seq > record.seq:
            snapshot = Snapshot()
        for step in history(self._log, record.tree, snapshot, record.seq):
            snapshot = step.snapshot
        self._trees.keep(record.tree, snapshot)
        assert snapshot.tree
        return snapshot.tree
