"""The ledger's side of `reprice`, which goes through every tree that has the model."""

import json
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import cast

from ledger.common.errors import InvalidInput
from ledger.engine.append import append
from ledger.engine.boundary import Caller
from ledger.pricing.prices import current_prices
from ledger.providers.models import spellings
from ledger.rules.budget.calls import ObservedCall, Price
from ledger.rules.budget.commands import Reprice, RepriceTree
from ledger.rules.budget.corrections import new_prices
from ledger.rules.budget.decide import decide
from ledger.rules.budget.events import CostCorrected
from ledger.rules.budget.expenses import Expense, Key
from ledger.rules.budget.state import Tree
from ledger.store.batch import writing
from ledger.store.history import ExpenseReader
from ledger.store.log import StoredLog, text_of
from ledger.store.repository import Repository
from ledger.store.tokens import require_unrevoked
from ledger.views.answers import Repriced, RepricedRun

MOST_AT_ONCE = 1000  # calls in one event, so that no commit keeps other writers waiting


class Repricing:
    def __init__(
        self, log: StoredLog, trees: Repository, project: Path, clock: Callable[[], datetime], asked: Reprice
    ) -> None:
        self._log, self._trees, self._now, self._asked = log, trees, clock, asked
        self._prices = current_prices(project)

    def run(self, who: Caller) -> Repriced:
        """Tree by tree. One that is cut short can be asked for again."""
        if self._asked.since and self._asked.until and self._asked.since >= self._asked.until:
            raise InvalidInput("since must come before until")
        runs, matched, unpriced = [], 0, 0
        for root in self._trees_that_name_it():
            tree, reader = self._trees.tree_of(root), ExpenseReader(self._log, root)
            wanted = [key for key, expense in reader.until(tree.seq).by_key.items() if self._is_wanted(expense)]
            prices = new_prices(tree, reader.until(tree.seq), wanted, self._price_of)
            keys = [key for key, price in prices.items() if price]
            matched, unpriced = matched + len(wanted), unpriced + len(prices) - len(keys)
            made = self._decide(tree, reader, keys) if self._asked.dry_run else self._commit(root, reader, keys, who)
            if corrections := [each for event in made for each in event.corrections]:
                runs.append(RepricedRun.of(root, corrections))
        return Repriced(dry_run=self._asked.dry_run, matched=matched, unpriced=unpriced, runs=runs)

    def _commit(self, root: str, reader: ExpenseReader, keys: list[Key], who: Caller) -> Iterator[CostCorrected]:
        for first in range(0, len(keys), MOST_AT_ONCE):
            with writing(self._log, self._trees) as batch:
                require_unrevoked(batch, now := self._now(), who.token)
                tree = batch.tree(root).tree
                assert tree
                events = self._decide(tree, reader, keys[first : first + MOST_AT_ONCE])
                at, behind = tree.time_at(now), now if tree.is_far_ahead_of(now) else None
                append(batch, root, events, who.stamp(root, at, self._command(root), behind))
            yield from events

    def _decide(self, tree: Tree, reader: ExpenseReader, keys: list[Key]) -> tuple[CostCorrected, ...]:
        """Under the lock, some may have been corrected since they were chosen."""
        expenses = reader.until(tree.seq)
        prices = {key: price for key, price in new_prices(tree, expenses, keys, self._price_of).items() if price}
        events = decide(tree, self._command(tree.name), tree.at, prices, expenses=expenses) if prices else ()
        return cast(tuple[CostCorrected, ...], events)

    def _command(self, root: str) -> RepriceTree:
        return RepriceTree(run=root, model=self._asked.model, reason=self._asked.reason, by=self._asked.by)

    def _price_of(self, call: ObservedCall, expense: Expense) -> Price | None:
        prices, spend = self._prices.on(expense.provider), expense.spend
        return None if spend and spend.deployment and not prices.has_entry(call.model) else prices.of(call)

    def _is_wanted(self, expense: Expense) -> bool:
        since, until = self._asked.since, self._asked.until
        is_within = (since is None or since <= expense.at) and (until is None or expense.at < until)
        return is_within and self._asked.model in spellings(expense.model or "")

    def _trees_that_name_it(self) -> Iterator[str]:
        """Looking for its bytes is far quicker than parsing."""
        name = json.dumps(self._asked.model, ensure_ascii=False)[:-1].encode()
        return (root for root in self._log.trees() if any(name in text_of(row) for row in self._log.rows(root)))
