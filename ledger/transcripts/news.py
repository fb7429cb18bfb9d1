"""What a scan shows that a book of calls does not have yet."""

from collections.abc import Iterable
from decimal import Decimal
from functools import cache
from pathlib import Path

from ledger.budget.calls import Book, Call, cost_of
from ledger.transcripts.notes import Session, Sighting
from ledger.transcripts.prices import current_prices


def news(
    book: Book, sessions: list[Session], project: Path, unpriced: Iterable[str] = ()
) -> tuple[list[Call], dict[str, Decimal]]:
    """The calls that are new, have grown or now have a price, and each session's total where it proves more.

    `unpriced` are calls of the book to try again, even if their file no longer has them.
    """
    prices = cache(lambda: current_prices(project))
    fresh: dict[str, Call] = {}
    for session in [*sessions, *_as_sessions(book, unpriced)]:
        for call_id, seen in session.calls.items():
            entry, earlier = book.entries.get(call_id), fresh.get(call_id)
            if earlier:
                fresh[call_id] = earlier._replace(tokens=earlier.tokens.at_least(seen.tokens))
            elif entry is None:
                fresh[call_id] = Call(call_id, session.id, seen.model, seen.tokens, prices().of(seen), seen.mode)
            elif entry.price is None or entry.tokens != seen.tokens:
                known = book.call(call_id)
                grown = known._replace(
                    tokens=known.tokens.at_least(seen.tokens), price=known.price or prices().of(seen)
                )
                if grown != known:
                    fresh[call_id] = grown
    totals: dict[str, Decimal] = {}
    for session in sessions:
        recorded = max(book.cost_of(session.id), totals.get(session.id, 0))
        if session.total is not None and (proven := _proven(book, fresh, session, session.total)) > recorded:
            totals[session.id] = proven
    return list(fresh.values()), totals


def _proven(book: Book, fresh: dict[str, Call], session: Session, total: Decimal) -> Decimal:
    """The agent's total, with the calls made since, and without those that another session already pays for."""
    for call_id in session.calls:
        ours = (fresh.get(call_id) or book.entries[call_id]).session == session.id
        if ours == (call_id in session.after_total):
            call = fresh.get(call_id) or book.call(call_id)
            total += cost_of(call.tokens, call.price) * (1 if ours else -1)
    return total


def _as_sessions(book: Book, call_ids: Iterable[str]) -> Iterable[Session]:
    for call in map(book.call, call_ids):
        yield Session(call.session, {call.id: Sighting(call.model, "", call.tokens, call.mode)})
