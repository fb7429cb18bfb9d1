"""A call that was read in two ledgers, and then imported, counts once: the later reading's `net` gives way."""

import json
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from sqlite_utils import Database

from ledger.rules.budget.calls import Charge
from ledger.rules.budget.repeats import uncited
from projections.rows import from_nanos, nanos

# In the order of their recording, which an import keeps, and not in that of the log.
_SHARED = """
    SELECT * FROM spends WHERE call IN (
        SELECT call FROM spends WHERE call IN (SELECT value FROM json_each(?))
        GROUP BY call HAVING min(tree) != max(tree))
    ORDER BY call, recorded_at, tree, seq, line"""
_LOWER = "UPDATE spends SET net_nanos = ?, net_tokens = 0 WHERE (tree, seq, line) = (?, ?, ?)"


def count_once(db: Database, calls: Iterable[object]) -> None:
    """A row that is added can only make others repeat more, so none is ever raised again."""
    for _, group in groupby(list(db.query(_SHARED, [json.dumps(list(calls))])), lambda row: row["call"]):
        rows = list(group)
        charges = [(row["tree"], _charge(row)) for row in rows]
        for row, (_, charge), repeated in zip(rows, charges, uncited(charges), strict=True):
            if repeated:
                db.execute(_LOWER, [nanos(charge.net - repeated), row["tree"], row["seq"], row["line"]])


def _charge(row: dict[str, Any]) -> Charge:
    cost, earlier, cited = (from_nanos(row[f"{name}_nanos"]) for name in ("at_least", "earlier", "cited"))
    charge = Charge(row["model"], cost, 0, call=row["call"], earlier=earlier, counted=cited)
    return charge._replace(in_full=bool(row["in_full"]), corrects=row["corrects"])
