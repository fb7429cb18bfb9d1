"""The page on which the books are put right: unknown costs, wrong spends and wrong prices."""

from typing import Any

from sqlite_utils import Database

from ledger.rules.budget.corrections import dearest_spends
from ledger.service.pages.visit import NotFound, Visit
from ledger.store.history import ExpenseReader
from projections.projector import load_tree
from projections.queries.paging import PAGE_SIZE, Paging
from projections.queries.unknowns import unbounded_costs


def books(visit: Visit) -> dict[str, Any]:
    """With a `run`, it lists that tree's spends instead."""

    def query(db: Database) -> dict[str, Any]:
        name = visit.asked("run").strip()
        seen, listed = _spends(visit, db, name) if name else (None, unbounded_costs(db, visit.now))
        paging = Paging.of(visit.page_number, len(listed))
        return {"name": name, "seen": seen, "listed": listed[paging.start : paging.start + PAGE_SIZE], "paging": paging}

    return visit.read(query)


def _spends(visit: Visit, db: Database, run: str) -> tuple[int, list[Any]]:
    if not (row := db.execute("SELECT tree FROM runs WHERE run = ?", [run]).fetchone()):
        raise NotFound(f"there is no run {run[:200]!r} that this token may see")
    tree = load_tree(db, row[0])
    return tree.seq, dearest_spends(tree, ExpenseReader(visit.ledger.log, tree.name).until(tree.seq))
