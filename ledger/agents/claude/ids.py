"""Claude Code: which lines are one call. A call goes by its message id, unless another call had that id first.

Some relays give every answer the same id. The prompt tells such calls apart, as it is fixed before an answer begins.
"""

from collections.abc import Container

from msgspec import Struct

from ledger.rules.budget.call_ids import CallId, logged_again
from ledger.rules.budget.calls import ObservedCall
from ledger.transcripts.parser import Calls


class MessageIds(Struct):
    """The ids within one file. A line's id depends only on the lines before it, so it holds as the file grows."""

    reused: dict[CallId, CallId] = {}  # each message id that several calls have, and the id of the latest
    unfinished: tuple[CallId, str | None] | None = None  # the call whose counts may yet grow, and its request

    def of(
        self, calls: Calls, message_id: CallId, request: str | None, call: ObservedCall, *, finished: bool
    ) -> CallId:
        call_id = self.reused.get(message_id, message_id)
        latest = calls.get(call_id)
        if latest and self.unfinished != (call_id, request) and latest.tokens.is_of_another_prompt(call.tokens):
            is_first = (
                not calls[message_id].tokens.is_of_another_prompt(call.tokens) and calls[message_id].at == call.at
            )
            call_id = self.reused[message_id] = message_id if is_first else _own_id(message_id, call)
        self.unfinished = None if finished or not call.tokens.prompt else (call_id, request)
        return call_id

    def note_user_turn(self) -> None:
        # A tool can return while its answer still streams, but only a request id shows that it is the same answer.
        if self.unfinished and self.unfinished[1] is None:
            self.unfinished = None


def renamed(calls: Calls, reused: Container[CallId], earlier: Calls) -> dict[CallId, CallId]:
    """New ids for those of a file's calls whose id belongs to another call in `earlier`, the files read before it."""
    return {
        call_id: _own_id(call_id, call)
        for call_id in calls.keys() & earlier.keys()
        if (call := calls[call_id]).at != (first := earlier[call_id]).at  # a copy keeps its time
        and (call_id in reused or first.tokens.is_of_another_prompt(call.tokens))
    }


def _own_id(message_id: CallId, call: ObservedCall) -> CallId:
    return logged_again(message_id, call.at, call.tokens.prompt)
