"""What a cap would have stopped, at the recorded checks.

Each check meets the balance that the cap would have shown at that moment. History stays as it was recorded, so what a
stopped run went on to spend still counts against the others.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal, localcontext
from typing import NamedTuple

from pydantic import Field

from ledger.audit.backtest import FirstStop
from ledger.common.models import Dollars
from ledger.common.money import EXACT, ZERO, at_most_of
from ledger.rules.budget.balances import cap_hits
from ledger.rules.budget.events import CheckDecided
from ledger.rules.budget.state import Tree
from ledger.rules.caps.accounts import SHARED, Account, Posting
from ledger.rules.caps.cap import Cap
from ledger.rules.caps.postings import is_posted, posting_for
from ledger.rules.policy.rules import Hit, decision_of
from ledger.store.history import history
from ledger.store.log import Log
from ledger.views.answers import View


class TrialPeriod(View):
    """One allowance in one period. `runs` has each tree's first stop in it, and what the tree then spent in it."""

    value: str | None
    from_: datetime = Field(serialization_alias="from", validation_alias="from")
    resets: datetime
    amount: Dollars
    known: bool
    at_least: Dollars
    at_most: Dollars | None
    runs: list[FirstStop]


class CapTrial(View):
    """`runs` and `checks` count what the cap covers."""

    ok: bool = True
    name: str
    runs: int
    checks: int
    periods: list[TrialPeriod]


class _Step(NamedTuple):
    """An event that a cap is told of. Only a check that was allowed can be stopped."""

    at: datetime
    posting: Posting
    was_allowed: bool = False
    estimate: Decimal | None = None


@dataclass
class _Stopped:
    step: _Step
    hits: list[Hit]
    spent_after: Decimal = ZERO

    def view(self, margins: list[Decimal | None]) -> FirstStop:
        return FirstStop(
            run=self.step.posting.tree,
            seq=self.step.posting.seq,
            at=self.step.at,
            decision=decision_of(self.hits),
            rules=[hit.rule_id for hit in self.hits],
            spent_after=None if margins else self.spent_after,
            spent_after_at_least=self.spent_after,
            spent_after_at_most=at_most_of(self.spent_after, margins),
        )


@dataclass
class _Period:
    """An `Account` keeps only its latest periods, and a trial reports them all."""

    at_least: Decimal = ZERO
    trees: set[str] = field(default_factory=set)
    stopped: dict[str, _Stopped] = field(default_factory=dict)


def cap_trial(log: Log, name: str, cap: Cap, now: datetime) -> CapTrial:
    histories: defaultdict[str, list[list[_Step]]] = defaultdict(list)
    margins, checks = {}, 0
    with localcontext(EXACT):
        for tree, steps, its_checks in _covered(log, cap):
            histories[cap.value_for(tree.owner) or SHARED].append(steps)
            checks += its_checks
            margins[tree.name] = [flag.margin for flag in tree.flags(now)]
        periods = [
            _view(cap, value, first_day, period, margins)
            for value, each in histories.items()
            for first_day, period in _tried(name, cap, value, heapq.merge(*each, key=lambda step: step.at)).items()
        ]
    periods.sort(key=lambda period: (period.from_, period.value or SHARED))
    return CapTrial(name=name, runs=sum(map(len, histories.values())), checks=checks, periods=periods)


def _covered(log: Log, cap: Cap) -> Iterator[tuple[Tree, list[_Step], int]]:
    """Each tree as it is now, its steps, and how many of them are checks."""
    for name in log.trees():
        tree, steps, checks = None, [], 0
        for before, record, after, _ in history(log, name):
            if not cap.covers(after.owner):
                break
            tree = after
            if before and is_posted(event := record.data):
                step = _Step(record.when, posting_for(record, before, after))
                if isinstance(event, CheckDecided):
                    checks += 1
                    step = step._replace(was_allowed=event.decision == "ALLOW", estimate=event.command.known_estimate)
                steps.append(step)
        if tree:
            yield tree, steps, checks


def _tried(name: str, cap: Cap, value: str, steps: Iterable[_Step]) -> dict[date, _Period]:
    account = Account(cap)
    periods: defaultdict[date, _Period] = defaultdict(_Period)
    for step in steps:
        posting, tree = step.posting, step.posting.tree
        if step.was_allowed and (hits := cap_hits([account.balance(name, value, step.at)], step.estimate)):
            periods[cap.period_of(step.at)].stopped.setdefault(tree, _Stopped(step, hits))
        if cap.period_of(step.at) not in account.periods:
            account = account.tidied(step.at)
        account = account.posted(value, posting, step.at)

        for at, amount in posting.spent:
            period = periods[cap.period_of(at)]
            period.at_least += amount
            if tree in period.stopped:
                period.stopped[tree].spent_after += amount
        for at in _times_of(step):
            periods[cap.period_of(at)].trees.add(tree)
    return periods


def _times_of(step: _Step) -> Iterator[datetime]:
    """When the tree was at work. If any of its cost is unknown, that could belong to any of these times."""
    yield from (at for at, _ in step.posting.spent)
    yield from (hold.made for hold in step.posting.holds.values() if hold and hold.made)
    if step.posting.unknown_at:
        yield step.posting.unknown_at
    if step.was_allowed:
        yield step.at


def _view(
    cap: Cap, value: str, first_day: date, period: _Period, margins: dict[str, list[Decimal | None]]
) -> TrialPeriod:
    its_margins = [margin for tree in period.trees for margin in margins[tree]]
    begins, resets = cap.bounds(first_day)
    return TrialPeriod.model_validate(
        {
            "value": value or None,
            "from": begins,
            "resets": resets,
            "amount": cap.cost,
            "known": not its_margins,
            "at_least": period.at_least,
            "at_most": at_most_of(period.at_least, its_margins),
            "runs": [stopped.view(margins[tree]) for tree, stopped in period.stopped.items()],
        }
    )
