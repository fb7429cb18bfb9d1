"""The ledger's side of a backfill: which past sessions it has already."""

from collections.abc import Iterable
from pathlib import Path

from ledger.engine.boundary import BACKFILL, Observation, Traces
from ledger.engine.observations import reading_of
from ledger.rules.budget.readings import changes_anything
from ledger.rules.budget.state import Tree

EVENTS_A_PAGE = 20_000  # folding them must take well under a client's timeout


def page_of(heads: dict[str, int], after: str) -> tuple[list[str], str]:
    """The next trees by name, and the last of them if there are more."""
    names, events = list[str](), 0
    for name in sorted(name for name in heads if name > after):
        if events >= EVENTS_A_PAGE:
            return names, names[-1]
        names.append(name)
        events += heads[name]
    return names, ""


def traces_in(trees: Iterable[Tree], wanted: Traces) -> Traces:
    """A backfill's own runs count only for their gaps."""
    found = Traces()
    for tree in trees:
        if not tree.name.startswith(BACKFILL):
            found.sessions |= wanted.sessions.intersection(tree.calls.sessions)
            found.calls |= wanted.calls.intersection(tree.calls.entries) if wanted.calls else set()
        for each in tree.transcripts.values():
            found.gaps |= wanted.gaps & {*(gap.key for gap in each.gaps), *each.resolved_gaps}
    return found


def has_news(tree: Tree, look: Observation, project: Path) -> bool:
    return changes_anything(tree, reading_of(look, tree, project))
