"""Claude Code: the requests in one file that have no answer. Recent versions log every attempt before they send it."""

from typing import Any

from msgspec import Struct, field
from msgspec.json import Decoder

from ledger.rules.budget.call_ids import CallId
from ledger.rules.budget.calls import ObservedCall, Tokens
from ledger.transcripts.parser import Calls, Count, Id

OVERLOADED = 529


class Params(Struct):
    model: Id = "unknown"
    max_tokens: Count = 0
    speed: Id | None = None


class Request(Struct):
    id: Id
    timestamp: str = ""
    params: Params = field(default_factory=Params)


class Failure(Struct, rename="camel"):
    """The client's note of a retry, or its own message after the last attempt."""

    error: Any = None
    api_error_status: Any = None


_REQUEST, _FAILURE = Decoder(Request), Decoder(Failure)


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
