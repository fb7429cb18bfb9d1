"""Trees with no hold and no unknown cost. They are nearly all of an old ledger, so SQL adds them up unloaded."""

import json
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal

from sqlite_utils import Database

from ledger.rules.budget.events import Owner
from ledger.rules.budget.state import Tree
from ledger.rules.caps.cap import Cap
from ledger.views.totals import Total
from projections.reports.costs import Scope, Slice

TEAM = "team"
# Dollars and their fractions are summed apart, so neither overflows.
_SPENT = """
    SELECT owner, labels, model, tree, run, min(at), sum(net_nanos / 1000000000), sum(net_nanos % 1000000000),
        CAST(total(net_tokens) AS INT)
    FROM spends CROSS JOIN _settled USING (tree, run) WHERE at >= ? AND at < ? GROUP BY owner, labels, model"""


def unsettled_trees(db: Database) -> set[str]:
    return {name for (name,) in db.execute("SELECT tree FROM trees EXCEPT SELECT tree FROM _settled")}


def settled_under(db: Database, cap: Cap, scope: Scope, load: Callable[[str], Tree | None]) -> list[Slice]:
    """Good only for totals by allowance, team and model: one run stands for all those of its allowance and team."""
    examples: dict[tuple[str | None, str | None], tuple[str, str]] = {}
    pieces = []
    for stored, labels, model, name, run, at, dollars, nanos, tokens in db.execute(_SPENT, scope.window):
        if cap.covers(owner := Owner(*json.loads(stored))):
            name, run = examples.setdefault((cap.value_for(owner), json.loads(labels).get(TEAM)), (name, run))
            tree, cost = load(name), Total(dollars + Decimal(nanos).scaleb(-9))
            assert tree
            pieces.append(Slice(tree, run, None, model, datetime.fromisoformat(at), cost, tokens))
    return pieces
