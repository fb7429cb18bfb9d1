"""Claude Code: which lines are one call. A call goes by its message id, unless another call had that id first.

Some relays give every answer the same id. The prompt tells such calls apart, as it is fixed before an answer begins.
"""

from collections.abc import Container

from msgspec import Struct

from ledger.rules.budget.calls import CallIndex, ObservedCall, Tokens
from ledger.transcripts.parser import Calls, Session


class CallIds(Struct):
    """The ids within one file. A line's id depends only on the lines before it, so it holds as the file grows."""

    reused: dict[str, str] = {}  # each message id that several calls have, and the id of the latest
    unfinished: tuple[str, str | None] | None = None  # the call whose counts may yet grow, and its request

    def of(self, calls: Calls, message_id: str, request: str | None, call: ObservedCall, *, finished: bool) -> str:
        call_id = self.reused.get(message_id, message_id)
        latest = calls.get(call_id)
        if latest and self.unfinished != (call_id, request) and _other_prompt(latest.tokens, call.tokens):
            is_first = not _other_prompt(calls[message_id].tokens, call.tokens) and calls[message_id].at == call.at
            call_id = self.reused[message_id] = message_id if is_first else _own_id(message_id, call)
        self.unfinished = None if finished or not call.tokens.prompt else (call_id, request)
        return call_id

    def note_user_turn(self) -> None:
        # A tool can return while its answer still streams, but only a request id shows that it is the same answer.
        if self.unfinished and self.unfinished[1] is None:
            self.unfinished = None


def renamed(calls: Calls, reused: Container[str], earlier: Calls) -> dict[str, str]:
    """New ids for those of a file's calls whose id belongs to another call in `earlier`, the files read before it."""
    return {
        call_id: _own_id(call_id, call)
        for call_id in calls.keys() & earlier.keys()
        if (call := calls[call_id]).at != (first := earlier[call_id]).at  # a copy keeps its time
        and (call_id in reused or _other_prompt(first.tokens, call.tokens))
    }


def told_apart(index: CallIndex, session: Session) -> Session:
    """The same, against the sessions that earlier readings recorded, for ids that this session is known to reuse."""
    changed = {
        key: own
        for key in session.calls
        if (entry := index.entries.get(key))
        and entry.session != session.id
        and _other_prompt(entry.tokens, session.calls[key].tokens)
        and (
            (own := _own_id(key, session.calls[key])) in index.entries
            or any(other.startswith(f"{key}@") for other in session.calls)
        )
    }
    if not changed:
        return session
    calls = {changed.get(key, key): call for key, call in session.calls.items()}
    return session._replace(calls=calls, after_total=frozenset(changed.get(key, key) for key in session.after_total))


def _other_prompt(one: Tokens, other: Tokens) -> bool:
    """Some relays count the prompt only at the end of the answer, so zero says nothing."""
    differ = (one.input, one.cache_read, one.prompt) != (other.input, other.cache_read, other.prompt)
    return differ and one.prompt > 0 and other.prompt > 0


def _own_id(message_id: str, call: ObservedCall) -> str:
    return f"{message_id}@{call.at}#{call.tokens.prompt}"
