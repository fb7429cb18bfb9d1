"""The costs that nothing bounds, in all trees."""

from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from sqlite_utils import Database

from ledger.rules.budget.calls import Extent
from ledger.rules.budget.state import Flag, Tree
from ledger.views.advice import model_priced
from projections.projector import each_tree, unreadable_trees
from projections.queries.spending import unsettled_trees
from projections.times import is_sound


class Unbounded(NamedTuple):
    """What one amount resolves. A transcript may have several reasons."""

    run: str
    seq: int
    hold: str | None
    recorded: Decimal  # the amount comes on top of this
    reasons: list[str]
    unpriced: list[str]  # models
    models: tuple[str, ...]  # with `at`, what a person needs to find it on the bill
    at: datetime | None


def unbounded_costs(db: Database, now: datetime) -> list[Unbounded]:
    """Not from the flags table: a hold that expires becomes an unknown cost with no event to say so."""
    found = []
    for tree in each_tree(db, sorted(unsettled_trees(db) - unreadable_trees(db).keys())):
        by_seq: dict[int, list[Flag]] = {}
        for flag in tree.flags(now):
            by_seq.setdefault(flag.seq, []).append(flag)
        found += [_unbounded(tree, flags) for flags in by_seq.values() if any(flag.margin is None for flag in flags)]
    return found


def _unbounded(tree: Tree, flags: list[Flag]) -> Unbounded:
    first, transcripts = flags[0], (tree.transcripts[source] for source in tree.incomplete)
    recorded = next((each.pending for each in transcripts if each.flagged_at == first.seq), first.floor)
    models = dict.fromkeys(model_priced(flag.unpriced) for flag in flags if flag.unpriced)
    used, _, last = first.extent or Extent()
    at = last if is_sound(last) else None
    reasons = [flag.reason for flag in flags]
    return Unbounded(first.run, first.seq, first.hold, recorded, reasons, list(models), used, at)
