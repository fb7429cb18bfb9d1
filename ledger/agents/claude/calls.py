"""Claude Code: which lines of a file are one call, and which requests have no answer.

A call goes by its message id, unless another call had that id first: some relays give every answer the same one.
Recent versions log every attempt before they send it.
"""

from collections.abc import Container
from typing import Any

from msgspec import Struct, field
from msgspec.json import Decoder

from ledger.providers.usage import Count, Id
from ledger.rules.budget.call_ids import CallId, logged_again
from ledger.rules.budget.calls import ObservedCall, Tokens
from ledger.transcripts.parser import Calls

OVERLOADED = 529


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


class Params(Struct):
    model: Id = "unknown"
    max_tokens: Count = 0
    speed: Id | None = None


class RequestLine(Struct):
    id: Id
    timestamp: str = ""
    params: Params = field(default_factory=Params)


class FailureLine(Struct, rename="camel"):
    """The client's note of a retry, or its own message after the last attempt."""

    error: Any = None
    api_error_status: Any = None


_REQUEST, _FAILURE = Decoder(RequestLine), Decoder(FailureLine)


class Requests(Struct):
    unanswered: Calls = {}  # each with the most output that it allowed
    latest: CallId | None = None  # the one that the client may still be waiting for

    def take(self, line: bytes) -> None:
        request = _REQUEST.decode(line)
        params, self.latest = request.params, CallId(request.id)
        mode = "" if params.speed in (None, "standard") else params.speed or ""
        self.unanswered[self.latest] = ObservedCall(
            params.model, request.timestamp, Tokens(output=params.max_tokens), mode
        )

    def note_answer(self, request: object) -> None:
        """An answer that names no request is the latest one's."""
        self.unanswered.pop(CallId(request if isinstance(request, str) else self.latest or ""), None)

    def note_failure(self, line: bytes) -> None:
        """A request that the provider refused cost nothing. One that failed in any other way may have been billed."""
        failure = _FAILURE.decode(line)
        status = failure.error.get("status") if isinstance(failure.error, dict) else failure.api_error_status
        if isinstance(status, int) and (400 <= status < 500 or status == OVERLOADED):
            self.unanswered.pop(self.latest or CallId(""), None)
        self.latest = None
