"""A cap's opening balance: what the trees had spent and held when it was set, or counted again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from ledger.rules.budget.calls import Charge
from ledger.rules.budget.events import Owner
from ledger.rules.budget.repeats import uncited
from ledger.rules.budget.state import Tree
from ledger.rules.budget.versions import Rules
from ledger.rules.caps.accounts import Accounts, Posting, counting, covering
from ledger.rules.caps.postings import NetSpend, opening_posting

LOOKS_BACK = timedelta(days=33)  # past the start of any period that is open


class Opening(NamedTuple):
    """What one tree brings to it. `at` is the time of its last event."""

    owner: Owner
    posting: Posting
    named: Sequence[tuple[datetime, Charge]]
    at: datetime

    def is_quiet_since(self, moment: datetime) -> bool:
        holds = self.posting.holds.values()
        return self.at < moment and not (holds and any(hold and hold.lasted_until(moment) for hold in holds))


def opening_of(tree: Tree, spending: NetSpend) -> Opening:
    return Opening(tree.owner, opening_posting(tree, spending), tuple(spending.named), tree.at)


def opened(accounts: Accounts, trees: Iterable[Opening], now: datetime, rules: Rules) -> Accounts:
    since = now - LOOKS_BACK
    recent = (tree for tree in trees if not (rules.opens_with_recent_trees and tree.is_quiet_since(since)))
    covered = sorted((tree for tree in recent if covering(accounts, tree.owner)), key=lambda tree: tree.posting.tree)
    repeats = _repeats(covered, since) if rules.imports_count_once else ()
    for owner, posting, *_ in [*covered, *repeats]:
        under = covering(accounts, owner)
        accounts = accounts | {
            name: accounts[name].posted(value, posting, now, binds=name in under)
            for name, value in counting(accounts, owner).items()
        }
    return accounts


def _repeats(trees: list[Opening], since: datetime) -> Iterator[Opening]:
    """Postings that take back what was counted twice, by trees that read one call in two ledgers."""
    calls: defaultdict[str | None, list[tuple[datetime, Charge, Opening]]] = defaultdict(list)
    for tree in trees:
        for recorded, charge in tree.named:
            if charge.at and charge.at >= since:
                calls[charge.call].append((recorded, charge, tree))
    for charges in (each for each in calls.values() if len(each) > 1):
        charges.sort(key=lambda each: each[0])
        repeats = uncited((tree.posting.tree, charge) for _, charge, tree in charges)
        for (_, charge, tree), repeat in zip(charges, repeats, strict=True):
            if repeat and charge.at:
                yield tree._replace(posting=replace(tree.posting, spent=((charge.at, -repeat),), holds={}))
