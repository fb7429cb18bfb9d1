"""What a transcript's reading means for its tree."""

from collections.abc import Iterable

from msgspec.structs import replace

from ledger.common.money import ZERO
from ledger.rules.budget.calls import CallIndex, Extent, Price, price_name
from ledger.rules.budget.commands import Read
from ledger.rules.budget.events import Reading
from ledger.rules.budget.gaps import SERVER_TOOL, UNREAD, UNREADABLE, Gap
from ledger.rules.budget.state import Transcript, Tree


def attached(tree: Tree, reading: Reading) -> Transcript:
    return tree.transcripts.get(reading.source) or Transcript(reading.host, reading.path, tree.name)


def standing_gaps(tree: Tree, reading: Reading) -> tuple[Gap, ...]:
    """Agents delete old transcripts. One that was read whole after its session had ended loses nothing by that."""
    known = attached(tree, reading)
    is_over = known.finished or (tree.phase == "closed" and known.read_at > 0)
    gaps = unresolved(known, reading)
    if reading.deleted and is_over and not reading.calls and all(gap.margin is not None for gap in known.gaps):
        return tuple(gap for gap in gaps if gap.margin is not None)
    return gaps


def unresolved(known: Transcript, reading: Reading) -> tuple[Gap, ...]:
    resolved = with_resolutions_renewed(known, reading).resolved_gaps
    return tuple(gap for gap in reading.gaps if gap.key not in resolved)


def with_resolutions_renewed(known: Transcript, reading: Reading) -> Transcript:
    """A resolved gap that has gone is forgotten, and one that was resolved by its words gets its kind and subject."""
    if not known.resolved_gaps:
        return known
    is_partial = reading.deleted or any(gap.kind in (UNREAD, UNREADABLE) for gap in reading.gaps)
    shown = {gap.key for gap in reading.gaps}
    keys = [key for key in known.resolved_gaps if is_partial or key in shown or not key[0]]
    words = {}
    for text, had_grown in known.resolved_words.items():
        has_grown = had_grown or bool(reading.calls)
        if same := [gap.key for gap in reading.gaps if gap.kind and _had_the_words(gap, text, has_grown)]:
            keys += same
        elif is_partial or ("", text) in shown:
            words[text] = has_grown
    return replace(known, resolved_gaps=tuple(keys), resolved_words=words)


def _had_the_words(gap: Gap, text: str, has_grown: bool) -> bool:
    """Formats 1 and 2 did not say how often a server tool was used, so later calls may have used it again."""
    return gap.text == text or (gap.kind == SERVER_TOOL and gap.text.startswith(text) and not has_grown)


def are_the_same(gaps: Iterable[Gap], others: Iterable[Gap]) -> bool:
    return [(gap.key, gap.margin) for gap in gaps] == [(gap.key, gap.margin) for gap in others]


def unpriced_calls(index: CallIndex, known: Transcript, reading: Reading) -> dict[str, str]:
    """The transcript's calls that have no price even after the reading, each with the name of the price it lacks."""
    calls = {call_id: index.call(call_id) for call_id in known.unpriced}
    calls |= {call.id: index.merged(call) for call in reading.calls}
    settled = {call_id for call_id in calls if (entry := index.entries.get(call_id)) and entry.final}
    lacking = (call for call in calls.values() if call.price is None and call.id not in settled)
    return {call.id: price_name(call.model, call.mode) for call in lacking}


def with_prices_found(known: Transcript, index: CallIndex) -> Transcript:
    """After a correction has priced some of its calls. If it is then bounded, nothing is pending any more."""
    unpriced = [call for call in map(index.call, known.unpriced) if call.price is None]
    missing = tuple(sorted({price_name(call.model, call.mode) for call in unpriced}))
    pending = known.pending if missing or any(gap.margin is None for gap in known.gaps) else ZERO
    return replace(known, unpriced=tuple(call.id for call in unpriced), missing_prices=missing, pending=pending)


def extents_after(known: Transcript, reading: Reading) -> dict[str, Extent]:
    """A missing price belongs to its own model, from the first to the last call that lacks it."""
    extents = {name: extent for name, extent in known.extents.items() if name in known.missing_prices}
    for call in reading.calls:
        name = price_name(call.model, call.mode) if call.price is None else None
        if name and call.at:
            _, first, last = extents.get(name, Extent())
            extents[name] = Extent((call.model,), min(first or call.at, call.at), max(last or call.at, call.at))
    return extents | reading.extents


def is_finished(known: Transcript, read: Read, reading: Reading) -> bool:
    return read.finished or reading.finished or (known.finished and not reading.calls)


def changes_anything(tree: Tree, reading: Reading) -> bool:
    """Whether a check's own re-reading is worth an event."""
    known = attached(tree, reading)
    has_news = reading.calls or reading.totals or reading.own_totals or reading.subagents
    if has_news or (reading.finished and not known.finished):
        return True
    priced_elsewhere = len(unpriced_calls(tree.calls, known, reading)) < len(known.unpriced)
    if priced_elsewhere or with_resolutions_renewed(known, reading).resolved_gaps != known.resolved_gaps:
        return True
    return not are_the_same(standing_gaps(tree, reading), known.gaps)


def flagged_by(tree: Tree, seq: int) -> str | None:
    """The transcript whose standing gaps the reading at `seq` found, first or most recently."""
    for source, transcript in tree.transcripts.items():
        if not transcript.is_whole and seq in (transcript.flagged_at, transcript.read_at):
            return source
    return None


def with_gaps_resolved(tree: Tree, source: str) -> Tree:
    """A person has stated what was missing. That pays for the unpriced calls so far, but not for later ones."""
    transcript = tree.transcripts[source]
    paid = [tree.calls.call(call_id)._replace(price=Price()) for call_id in transcript.unpriced]
    resolved = (*transcript.resolved_gaps, *(gap.key for gap in transcript.gaps))
    words = transcript.resolved_words | {gap.text: False for gap in transcript.gaps if not gap.kind}
    whole = replace(transcript, gaps=(), unpriced=(), missing_prices=(), pending=ZERO)
    whole = replace(whole, resolved_gaps=resolved, resolved_words=words)
    return replace(tree.with_transcript(source, whole), calls=tree.calls.including(paid, {}))
