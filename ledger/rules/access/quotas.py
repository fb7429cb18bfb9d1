"""How large an agent or a runner may make a tree. Its commands take the lock that everyone shares."""

from ledger.common.errors import Refused
from ledger.rules.access.tokens import Token
from ledger.rules.budget import events as e
from ledger.rules.budget.state import Tree

MOST_HOLDS = 1000  # of one token
MOST_UNKNOWNS = 5000
MOST_RUNS = MOST_TRANSCRIPTS = 10_000
MOST_PARTS = MOST_CHECKS = 1000
_NEW_TREE = "start a new tree"


def require_room(token: Token, tree: Tree, events: tuple[e.Event, ...]) -> None:
    """A tree that has no room to record more work is allowed none."""
    if not token.is_confined:
        return
    event = events[0]
    allows = isinstance(event, e.CheckDecided) and event.decision == "ALLOW"
    if isinstance(event, e.CheckDecided) and event.hold and len(tree.holds) >= MOST_HOLDS:
        own = sum(hold.writer == token.name for hold in tree.holds.values())
        _require(own + 1, MOST_HOLDS, "unsettled holds of one token", "settle or release some")
    if allows or _adds_unknowns(tree, event):
        gaps = (tree.transcripts[source] for source in tree.incomplete)
        standing = len(tree.unknown_spends) + sum(len(each.gaps) + len(each.missing_prices) for each in gaps)
        _require(standing + 1, MOST_UNKNOWNS, "unknown costs", "an approver can resolve some")
    if allows or (isinstance(event, e.TranscriptRead) and event.inputs.source not in tree.transcripts):
        _require(len(tree.transcripts) + 1, MOST_TRANSCRIPTS, "transcripts", _NEW_TREE)
    if isinstance(event, e.RunStarted):
        _require(len(tree.runs) + 1, MOST_RUNS, "runs", _NEW_TREE)
    if isinstance(event, e.RunStarted | e.CheckAttested):
        named = event.command.require if isinstance(event, e.RunStarted) else [event.command.name]
        if new := set(named).difference(known := {*tree.required, *tree.passed}):
            _require(len(known) + len(new), MOST_CHECKS, "mandatory checks", _NEW_TREE)
    for each in events:
        part = each.part if isinstance(each, e.RunStarted | e.PartAdded | e.PlanChecked) else None
        if part and part.number >= len(tree.parts):
            _require(part.number + 1, MOST_PARTS, "parts", _NEW_TREE)


def _adds_unknowns(tree: Tree, event: e.Event) -> bool:
    if isinstance(event, e.SpendRecorded):  # one that ends a hold or a flag takes its place
        spend = event.command
        ends_a_hold = not spend.so_far and (spend.hold or "") in tree.holds
        return event.cost is None and not (ends_a_hold or spend.resolves)
    if isinstance(event, e.TranscriptRead):
        known = tree.transcripts.get(event.inputs.source)
        return len(event.gaps) > (len(known.gaps) + len(known.missing_prices) if known else 0)
    return False


def _require(count: int, most: int, what: str, way_out: str) -> None:
    if count > most:
        raise Refused(f"a tree has room for {most:,} {what}, and this one is full; {way_out}")
