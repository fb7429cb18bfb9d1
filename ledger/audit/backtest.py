"""What rules did, or would have done, at the recorded checks."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal, localcontext

from ledger.common.models import Dollars
from ledger.common.money import EXACT
from ledger.rules.budget.check import judge
from ledger.rules.budget.events import CheckDecided
from ledger.rules.budget.state import Tree
from ledger.rules.policy.rules import Hit, Mode, Policy, Verdict, deciding, decision_of
from ledger.store.history import history
from ledger.store.log import Log
from ledger.views.answers import View


class RuleHits(View):
    rule_id: str
    verdict: Verdict
    mode: Mode
    hits: int
    runs: int


class FirstStop(View):
    """The first check of a tree that was allowed, and would not have been."""

    run: str
    seq: int
    at: datetime
    decision: Verdict
    rules: list[str]
    spent_after: Dollars | None
    spent_after_at_least: Dollars
    spent_after_at_most: Dollars | None


class Backtest(View):
    ok: bool = True
    checks: int
    rules: list[RuleHits]
    runs: list[FirstStop]


def backtest(log: Log, trees: Iterable[str], candidate: Policy | None = None) -> Backtest:
    """With no candidate, the hits of the rules that were in force."""
    checks, stops = 0, []
    hits: Counter[tuple[str, Verdict, Mode]] = Counter()
    runs: Counter[tuple[str, Verdict, Mode]] = Counter()
    with localcontext(EXACT):
        for name in trees:
            tree, stop = None, None
            tree_hits: Counter[tuple[str, Verdict, Mode]] = Counter()
            for before, record, after, _ in history(log, name):
                tree, event, at = after, record.data, record.at
                if before and isinstance(event, CheckDecided):
                    checks += 1
                    policy = candidate or before.policy
                    found = (
                        judge(before, event.command, at, candidate, event.inputs or (), event.freeze).hits
                        if candidate
                        else event.hits
                    )
                    hits.update({(rule.rule_id, rule.verdict, rule.mode): 0 for rule in policy.rules})
                    tree_hits.update((hit.rule_id, hit.verdict, hit.mode) for hit in found)
                    if stop is None and event.decision == "ALLOW" != decision_of(found):
                        stop = record.seq, at, found, before.at_least
            hits.update(tree_hits)
            runs.update(tree_hits.keys())
            if stop and tree:
                stops.append(_stop(tree, *stop))
    rules = [
        RuleHits(rule_id=key[0], verdict=key[1], mode=key[2], hits=hits[key], runs=runs[key]) for key in sorted(hits)
    ]
    return Backtest(checks=checks, rules=rules, runs=stops)


def _stop(last: Tree, seq: int, at: datetime, hits: tuple[Hit, ...], spent_before: Decimal) -> FirstStop:
    after, at_most = last.at_least - spent_before, last.at_most(last.at)
    return FirstStop(
        run=last.name,
        seq=seq,
        at=at,
        decision=decision_of(hits),
        rules=[hit.rule_id for hit in deciding(hits)],
        spent_after=after if last.cost_is_known(last.at) else None,
        spent_after_at_least=after,
        spent_after_at_most=None if at_most is None else at_most - spent_before,
    )
