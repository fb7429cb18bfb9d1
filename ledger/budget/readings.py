"""What a transcript's reading means for its tree."""

from typing import NamedTuple

from msgspec.structs import replace

from ledger.budget.calls import NO_PRICE, CallIndex, Charge, Price, price_name
from ledger.budget.events import Reading
from ledger.budget.state import Transcript, Tree
from ledger.common.money import ZERO


class Effect(NamedTuple):
    calls: CallIndex
    charges: tuple[Charge, ...]
    unpriced: tuple[str, ...]
    gaps: tuple[str, ...]


def effect_of(tree: Tree, reading: Reading) -> Effect:
    known = tree.transcripts.get(reading.source) or Transcript(reading.host, reading.path, tree.name)
    index, charges = (
        tree.calls.add(reading.calls, reading.totals) if reading.calls or reading.totals else (tree.calls, ())
    )
    suspects = dict.fromkeys([*known.unpriced, *(call.id for call in reading.calls)])
    unpriced = {call_id: entry for call_id in suspects if (entry := index.entries[call_id]).price is None}
    gaps = [gap for gap in reading.gaps if gap not in known.resolved_gaps]
    gaps += sorted({NO_PRICE + price_name(entry.model, entry.mode) for entry in unpriced.values()})
    return Effect(index, charges, tuple(unpriced), tuple(gaps))


def changes_anything(tree: Tree, reading: Reading) -> bool:
    """Whether a check's own re-reading is worth an event."""
    if reading.calls or reading.totals:
        return True
    return effect_of(tree, reading).gaps != tree.transcripts[reading.source].gaps


def flagged_by(tree: Tree, seq: int) -> str | None:
    """The transcript whose standing gaps the reading at `seq` found, first or most recently."""
    for source, transcript in tree.transcripts.items():
        if transcript.gaps and seq in (transcript.flagged_at, transcript.read_at):
            return source
    return None


def with_gaps_resolved(tree: Tree, source: str) -> Tree:
    """A person has stated what was missing. That pays for the unpriced calls so far, but not for later ones."""
    transcript = tree.transcripts[source]
    paid = [tree.calls.call(call_id)._replace(price=Price()) for call_id in transcript.unpriced]
    resolved = (*transcript.resolved_gaps, *transcript.gaps)
    whole = replace(transcript, gaps=(), resolved_gaps=resolved, unpriced=(), pending=ZERO)
    return replace(tree, transcripts=tree.transcripts | {source: whole}, calls=tree.calls.add(paid, {})[0])
