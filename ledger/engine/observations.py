"""The ledger's side of a client's looks at transcripts: matching them to the tree, and moving the client's cursor."""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from ledger.common.errors import InvalidInput
from ledger.engine.boundary import (
    Acknowledged,
    Attachment,
    Cursor,
    Observation,
    Request,
    Update,
    attached_here,
    is_here,
)
from ledger.rules.budget import commands as c
from ledger.rules.budget.events import Reading
from ledger.rules.budget.gaps import Gap
from ledger.rules.budget.readings import are_the_same, attached, changes_anything, standing_gaps, unresolved
from ledger.rules.budget.state import Transcript, Tree
from ledger.views.summary import followed, lineage

if TYPE_CHECKING:
    from ledger.pricing.prices import Prices

# Each import of the metering waits until it is needed, because a hook process pays for every one.


def readings(
    request: Request, tree: Tree, project: Path, *, keep_gaps: bool = False
) -> Iterator[tuple[c.Read, Reading]]:
    """What a `read` records, or what a check first does: each look that attaches or changes anything."""
    from ledger.pricing.prices import current_prices

    command, prices = request.command, cache(lambda: current_prices(project))
    for look in request.files.transcripts[: 1 if isinstance(command, c.Read) else None]:
        seen = _matched(look, tree)
        if seen.may_be_a_copy and isinstance(command, c.Check) and not _goes_on(tree, seen):
            continue
        reading, known = _priced(seen, tree, prices), attached(tree, seen.reading)
        if keep_gaps and known.read_at > request.files.read_as_of:
            reading = _with_gaps_of(known, reading)
        if isinstance(command, c.Read):
            yield command, reading
        elif seen.attach_as and reading.source not in tree.transcripts and isinstance(command, c.Check):
            yield c.parse(c.Read, {"run": command.run, "transcript": seen.attach_as, "unit": command.unit}), reading
        elif changes_anything(tree, reading):
            yield c.Read(run=known.run, transcript=known.path, unit=known.unit), reading


def reading_of(look: Observation, tree: Tree, project: Path) -> Reading:
    from ledger.pricing.prices import current_prices

    return _priced(_matched(look, tree), tree, cache(lambda: current_prices(project)))


def is_overtaken(reading: Reading, tree: Tree, *, looked_at: int, matched_at: int) -> bool:
    """Calls count once in any order. But an older look must not undo what a newer one has said of the gaps."""
    known = attached(tree, reading)
    if known.read_at > matched_at:
        return True
    says_the_same = are_the_same(standing_gaps(tree, reading), known.gaps) and reading.finished <= known.finished
    return known.read_at > looked_at and not says_the_same


def has_missed_anything(request: Request, cursor: Cursor, tree: Tree) -> bool:
    """Whether a check would have looked at more files, had the client known what has happened since its cursor."""
    command, who, files = request.command, request.who, request.files
    if tree.seq == cursor.seq or not isinstance(command, c.Check):
        return False
    if any(known.seen.source and known.seen.source not in cursor.plans for known in tree.plans.values()):
        return True
    changed = [known for known in tree.transcripts.values() if known.read_at > cursor.seq]
    sent = {seen.reading.path for seen in files.transcripts} if changed else ()
    return any(
        known.attached_at > cursor.seq or is_here(known, who.host, cursor.machine)
        for known in changed
        if known.path not in sent
    )


def lacks_calls(request: Request, cursor: Cursor, tree: Tree) -> bool:
    """Whether the gateway has come since the cursor, and may have filled a gap of a session that was not sent whole."""
    if not cursor.seq or cursor.has_stated or not tree.calls.has_stated:
        return False
    looks = request.files.transcripts
    return bool(tree.incomplete) or any(session.may_be_filled for seen in looks for session in seen.sessions)


def update_for(request: Request, tree: Tree, head: str, since: int, *, is_recorded: bool) -> Update:
    """`tree` is as the command left it. Unless the looks were recorded, nothing of them is acknowledged."""
    changed = (known for known in tree.transcripts.values() if known.read_at > since)
    looks = request.files.transcripts if is_recorded else ()
    return Update(
        since=since,
        seq=tree.seq,
        hash=head,
        lineage=lineage(tree, request.command.run),
        has_stated=tree.calls.has_stated,
        plans=followed(tree),
        transcripts=[Attachment(t.host, t.path, t.machine, t.user, t.finished) for t in changed],
        looks=[_acknowledged(seen, tree, request) for seen in looks],
    )


def already_attached(tree: Tree, reading: Reading) -> Transcript | None:
    """It may have been attached while the machine had another name."""
    known = tree.transcripts.get(reading.source)
    return known or attached_here(tree.transcripts.values(), reading.path, reading.host, reading.machine)


def first_problem(error: InvalidInput) -> str:
    return "the prices cannot be read: " + str(error).partition("\n")[0].encode(errors="replace").decode()


def _matched(seen: Observation, tree: Tree) -> Observation:
    """Without what the tree has already, and what the gateway has seen."""
    from ledger.metering.settled import beyond_the_gateway
    from ledger.metering.unrecorded import trimmed
    from ledger.transcripts.gaps import shortened

    reading, known = seen.reading, already_attached(tree, seen.reading)
    sessions, filled = beyond_the_gateway(seen.sessions, tree)
    gaps = shortened([gap for gap in reading.gaps if gap.key not in filled])
    extents = {gap.text: reading.extents[gap.text] for gap in gaps if gap.text in reading.extents}
    reading = reading.model_copy(update={"host": (known or reading).host, "gaps": gaps, "extents": extents})
    return seen._replace(reading=reading, sessions=[trimmed(tree.calls, session) for session in sessions])


def _goes_on(tree: Tree, seen: Observation) -> bool:
    """Whether it is a session of the tree with more in it, and neither an old copy nor another file of that name."""
    from ledger.metering.unrecorded import unrecorded

    if not any(session.id in tree.calls.sessions for session in seen.sessions):
        return False
    known = attached(tree, seen.reading)
    has_new_gaps = {gap.key for gap in unresolved(known, seen.reading)} - {gap.key for gap in known.gaps}
    calls, totals, _ = unrecorded(tree.calls, seen.sessions, lambda *_: None)
    return bool(has_new_gaps or calls or totals)


def _priced(seen: Observation, tree: Tree, prices: Callable[[], "Prices"]) -> Reading:
    from ledger.metering.ranges import ranges_in
    from ledger.metering.unrecorded import unrecorded
    from ledger.transcripts.parser import named

    reading = seen.reading
    known, file, deleted = attached(tree, reading), reading.path.rpartition("/")[2], reading.deleted
    gaps = [gap._replace(margin=None) for gap in reading.gaps]  # a margin is never the client's word
    try:
        calls, totals, own_totals = unrecorded(
            tree.calls,
            seen.sessions,
            lambda call, provider: prices().on(provider).of(call),
            known.unpriced,
            is_relaying=any(hold.reserves for hold in tree.holds.live.values()),
        )
        ranges = list(ranges_in(file, seen.sessions, prices))
    except InvalidInput as error:  # the calls are recorded all the same, and a later reading prices them
        calls, totals, own_totals = unrecorded(tree.calls, seen.sessions, lambda *_: None)
        ranges, deleted = list(ranges_in(file, seen.sessions, None)), False
        gaps.append(Gap("prices", "", first_problem(error)))
    gaps += [each.gap for each in ranges]
    extents = reading.extents | {each.gap.text: each.extent for each in ranges}
    if deleted:  # a range outlasts its file
        kept = [gap for gap in known.gaps if gap.margin and all(gap.kind != each.gap.kind for each in ranges)]
        gaps += kept
        extents |= {gap.text: known.extents[gap.text] for gap in kept if gap.text in known.extents}
    found = {"calls": tuple(calls), "totals": totals, "gaps": tuple(gaps), "extents": extents, "deleted": deleted}
    types = named(pair for session in seen.sessions for pair in session.subagents.items())
    subagents = {subagent: kind for subagent, kind in types.items() if subagent not in tree.subagents}
    return reading.model_copy(update=found | {"own_totals": own_totals, "subagents": subagents})


def _with_gaps_of(known: Transcript, reading: Reading) -> Reading:
    """Nobody can tell which of two looks is the newer, so the gaps of both stand until the next one."""
    gaps = {gap.key: gap for gap in known.gaps}
    for gap in reading.gaps:
        other = gaps.setdefault(gap.key, gap)
        if other.margin is not None and (gap.margin is None or gap.margin > other.margin):
            gaps[gap.key] = gap
    both = reading.extents | known.extents
    extents = {gap.text: both[gap.text] for gap in gaps.values() if gap.text in both}
    finished = reading.finished and known.finished
    return reading.model_copy(update={"gaps": tuple(gaps.values()), "extents": extents, "finished": finished})


def _acknowledged(seen: Observation, tree: Tree, request: Request) -> Acknowledged:
    from ledger.metering.unrecorded import trimmed

    index, again, borrowed = tree.calls, list[str](), list[str]()
    for session in seen.sessions:
        again += trimmed(index, session._replace(total=None)).calls
        borrowed += (key for key in session.calls if (entry := index.entries.get(key)) and entry.session != session.id)
    known = already_attached(tree, seen.reading)
    if not known or seen.may_be_a_copy or known.read_at > request.files.read_as_of:
        return Acknowledged(again, borrowed)
    # A new price, or a call through the gateway, can change the reading of a file that stays as it is.
    lacks_a_price = known.unpriced or any(gap.kind == "prices" for gap in known.gaps)
    has_ranges = any(session.unanswered or session.unsplit for session in seen.sessions)
    may_change = lacks_a_price or (has_ranges and any(gap.margin is None for gap in known.gaps))
    may_change = may_change or (index.has_stated and any(session.may_be_filled for session in seen.sessions))
    return Acknowledged(again, borrowed, is_settled=not (may_change or any(key not in index.entries for key in again)))
