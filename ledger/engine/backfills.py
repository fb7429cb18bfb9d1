"""The ledger's side of a backfill: which past sessions it has already."""

from collections.abc import Iterable
from pathlib import Path

from ledger.engine.boundary import BACKFILL, Observation, Traces
from ledger.engine.observations import reading_of
from ledger.rules.budget.readings import changes_anything
from ledger.rules.budget.state import Tree

EVENTS_A_PAGE = 20_000  # folding them must take well under a client's timeout


def page_of_traces(trees: Iterable[Tree], wanted: Traces) -> Traces:
    """In the first few of these trees. A backfill's own runs count only for their gaps."""
    found, events = Traces(), 0
    for tree in trees:
        if not tree.name.startswith(BACKFILL):
            found.sessions |= wanted.sessions.intersection(tree.calls.sessions)
            found.calls |= wanted.calls.intersection(tree.calls.entries) if wanted.calls else set()
        for each in tree.transcripts.values():
            found.gaps |= wanted.gaps & {*(gap.key for gap in each.gaps), *each.resolved_gaps}
        if (events := events + tree.seq) >= EVENTS_A_PAGE:
            found.after = tree.name
            break
    return found


def has_news(tree: Tree, look: Observation, project: Path) -> bool:
    return changes_anything(tree, reading_of(look, tree, project))
