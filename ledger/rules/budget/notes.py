"""When a model is told about its budget: at half, at 80 %, and while there is just enough left to wrap up."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from ledger.common.money import ZERO
from ledger.rules.budget.audience import RECENT_CALLS
from ledger.rules.budget.balances import NEARLY, Balances
from ledger.rules.budget.check import bounds_for
from ledger.rules.budget.commands import Check
from ledger.rules.budget.events import Mark, Note, Urgency
from ledger.rules.budget.note_text import note_text
from ledger.rules.budget.state import Tree

# One call is made before the next chance to tell it, and a transcript can trail by one more. The rest are to wrap up.
OWN_CALLS = 5
CALLS_OF_EACH_OTHER = 3
HOLD_GROWTH = Decimal("1.2")  # a hold grows with the conversation
_BLIND_SHARE, _BLIND_MOST = Decimal("0.05"), Decimal("0.5")  # to wrap up with, while no call has a known cost
_LEAST_SECONDS = 120
_ORDER: tuple[Urgency, ...] = ("room", "half", "most", "last")


class Gauge(NamedTuple):
    """A limit or a cap. `needed` is what wrapping up takes of it, or `None` if it stops no agent midway."""

    name: str
    bound: Decimal
    used: Decimal
    left: Decimal
    needed: Decimal | None = None
    resets: datetime | None = None

    @property
    def urgency(self) -> Urgency:
        return "last" if self.needed is not None and self.left <= self.needed else _by_share(self.used, self.bound)

    @property
    def mark(self) -> Mark:
        return Mark(self.name, self.urgency, self.bound, self.used, self.left, self.resets)


def note_for(tree: Tree, check: Check, now: datetime, balances: Balances) -> Note | None:
    """For a check that is allowed. It stands for all that are due, and has the words of the most urgent."""
    if not check.listener:
        return None
    gauges = list(_gauges(tree, check, now, balances))
    marks = {mark.name: mark for mark in tree.audience.marks(check.listener, check.subagent)}
    told = {gauge.name: _still_told(marks.get(gauge.name), gauge) for gauge in gauges}
    if "last" in told.values():  # anything more would only distract it
        return None
    was_wrapping_up = any(mark.urgency == "last" for mark in marks.values())
    due = [gauge for gauge in gauges if was_wrapping_up or _rank(gauge.urgency) > _rank(told[gauge.name])]
    if not due:
        return None
    first = max(due, key=lambda gauge: (_rank(gauge.urgency), -gauge.left / gauge.bound))
    kept = {name: mark for name, mark in marks.items() if name in told}
    kept |= {gauge.name: gauge.mark for gauge in due}
    return Note(first.urgency, note_text(tree, check, first.mark, goes_on=was_wrapping_up), tuple(kept.values()))


def _still_told(mark: Mark | None, gauge: Gauge) -> Urgency:
    """A raise, a new period or freed money takes back what no longer holds, so that it can be reached again."""
    if mark is None or gauge.resets != mark.resets:
        return "room"
    has_more = gauge.left > mark.left + (gauge.needed or ZERO) and gauge.urgency != "last"
    return _by_share(mark.used, gauge.bound) if has_more or gauge.bound != mark.bound else mark.urgency


def _by_share(used: Decimal, bound: Decimal) -> Urgency:
    return "most" if used >= bound * NEARLY else "half" if 2 * used >= bound else "room"


def _rank(urgency: Urgency) -> int:
    return _ORDER.index(urgency)


def _gauges(tree: Tree, check: Check, now: datetime, balances: Balances) -> Iterator[Gauge]:
    bounds, count = bounds_for(tree, check.stage), OWN_CALLS + CALLS_OF_EACH_OTHER * _others(tree, check)
    calls = [tree.calls.call(call_id) for call_id in tree.calls.entries.latest(RECENT_CALLS)]
    costs = [cost for call in calls if (cost := call.cost)]
    money = _room_for(count, costs) + HOLD_GROWTH * max(tree.audience.holds, default=ZERO)
    # A call in flight holds far more than it will cost, and gives the rest back within moments.
    in_flight = (hold for hold in tree.holds.at(now).live.values() if hold.is_relayed)
    coming_back = sum((max(ZERO, hold.amount - max(costs, default=ZERO)) for hold in in_flight), ZERO)

    def of_money(name: str, bound: Decimal, used: Decimal, held: Decimal, reserved: Decimal) -> Gauge:
        left = bound - used - max(ZERO, held - coming_back) - reserved
        return Gauge(name, bound, used, max(ZERO, left), money or min(bound * _BLIND_SHARE, _BLIND_MOST))

    if bounds.cost:
        yield of_money("cost", bounds.cost, tree.at_least, tree.held(now), tree.reserved(now))
    for cap in balances:
        yield of_money(cap.title, cap.amount, cap.at_least, cap.held, cap.reserved)._replace(resets=cap.resets)

    seconds, limit = tree.running_time(now) // timedelta(seconds=1), 60 * (bounds.minutes or 0)
    times = [heard.seconds for heard in tree.audience.heard if heard[:2] == (check.listener, check.subagent)]
    turns = [later - earlier for earlier, later in pairwise([*times[-RECENT_CALLS:], seconds])]
    for name, bound, used, needed in (
        ("minutes", limit, seconds, max(_room_for(OWN_CALLS, turns), Decimal(min(_LEAST_SECONDS, limit // 10)))),
        ("invocations", bounds.invocations, tree.invocations, None),
        ("reruns", bounds.reruns, tree.reruns, None),
        ("steps", bounds.steps, tree.steps, Decimal(count)),
        ("tokens", bounds.tokens, tree.tokens, _room_for(count, [call.tokens.total for call in calls])),
    ):
        if bound:
            yield Gauge(name, Decimal(bound), Decimal(used), Decimal(max(0, bound - used)), needed)


def _room_for(count: int, sizes: Sequence[Decimal] | Sequence[int]) -> Decimal:
    """So many usual calls, and the largest once. That one, like a first call, has often missed the cache."""
    *usual, largest = sorted(map(Decimal, sizes)) or [ZERO]
    return largest + count * (sum(usual, ZERO) / len(usual) if usual else largest / 4)


def _others(tree: Tree, check: Check) -> int:
    """The agents that have asked during this one's last two turns, and a subagent's parent, which must land too."""
    me = check.listener, check.subagent
    heard = [each[:2] for each in tree.audience.heard]
    mine = [at for at, who in enumerate(heard) if who == me][-2:]
    lately = heard[mine[0] :] if mine else [who for who in heard if who[0] == check.listener]
    return len({*lately, (check.listener, None)} - {me})
