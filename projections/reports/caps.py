"""The caps as they stand now."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple, Protocol

from ledger.common.errors import Damaged, Forbidden, TooNew
from ledger.rules.budget.balances import Balances, nearly_used, stops
from ledger.rules.budget.state import Tree
from ledger.views.advice import Situation, extension, situation
from ledger.views.caps import CapList, CapView
from ledger.views.status import Status
from ledger.views.tables import Cell, Commands, Table
from ledger.views.totals import Total, Unknown, share


class CapSource(Protocol):
    def caps(self) -> CapList: ...

    def status(self, run: str) -> Status: ...


class WayOn(NamedTuple):
    """What lets a stopped tree go on, and when the caps that stop it will all have reset."""

    steps: Commands
    resets: datetime | None


class CapsNow:
    """They come from the ledger, as `cap list` does. If they cannot be read, a report says so and goes on."""

    def __init__(self, ledger: CapSource) -> None:
        self._ledger = ledger
        self.all: list[CapView] = []
        self.unreadable: str | None = None
        self._hidden = False
        self._by_owner: dict[str, list[CapView]] = {}
        try:
            self.all = ledger.caps().caps
        except (Damaged, TooNew) as error:
            self.unreadable = str(error)
        except Forbidden:  # a runner sees only the caps that cover its own trees
            self._hidden = True

    def covering(self, tree: Tree) -> list[CapView]:
        if not (self.all or self._hidden):
            return []
        if (owner := repr(tree.owner)) not in self._by_owner:  # each costs a request
            self._by_owner[owner] = self._ledger.status(tree.name).caps
        return self._by_owner[owner]

    def balances(self, tree: Tree) -> Balances | None:
        return None if self.unreadable else tuple(cap.balance for cap in self.covering(tree))

    def shown_with(self, trees: Iterable[Tree]) -> list[CapView]:
        """All of them or, for a token that may not list them, those that cover these trees."""
        if not self._hidden:
            return self.all
        return list({(cap.name, cap.value): cap for tree in trees for cap in self.covering(tree)}.values())

    def situation(self, tree: Tree, now: datetime) -> Situation:
        return self.standing(tree, now)[0]

    def way_on(self, tree: Tree, now: datetime) -> WayOn:
        return self.standing(tree, now)[1]

    def standing(self, tree: Tree, now: datetime) -> tuple[Situation, WayOn]:
        balances = tuple(cap.balance for cap in self.covering(tree)) if tree.stopped_by else ()
        estimate = tree.stopped_by.command.known_estimate if tree.stopped_by else None
        resets = max((balance.resets for balance in balances if stops(balance, estimate)), default=None)
        found = situation(tree, now, None if self.unreadable else balances)
        return found, WayOn(Commands([step.command for step in found.steps]), resets)


def spent_under(cap: CapView) -> Total:
    margin = None if cap.at_most is None else cap.at_most - cap.at_least
    return Total(cap.at_least, frozenset([] if cap.known else [Unknown(f"cap {cap.name} {cap.value}", 0, margin)]))


def caps_table(caps: Sequence[CapView]) -> Table:
    rows: list[list[Cell]] = []
    for cap in caps:
        cost = spent_under(cap)
        figures: list[Cell] = [cost, cap.amount, share(cost, cap.amount), cap.held or None, cap.reserved or None]
        extend = Commands([extension(cap.balance)]) if nearly_used(cap.balance) else None
        rows.append([cap.name, cap.value, cap.per, *figures, cap.resets, extend])
    columns = "cap", "value", "per", "cost", "amount", "used", "held", "reserved", "resets", "to_extend"
    return Table("caps", "Caps now", columns, rows)


def unreadable_caps(why: str | None) -> Table:
    return Table("caps_unreadable", "The caps cannot be read", ("why",), [[why]] if why else [])
