"""What is kept of a transcript file: ids, models and counts. Never a prompt, an answer or a tool's text."""

from abc import abstractmethod
from decimal import Decimal
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct

from ledger.budget.calls import Tokens

# A line that breaks these bounds is unreadable.
Count = Annotated[int, Meta(ge=0, le=10**12)]
Id = Annotated[str, Meta(max_length=300)]


class Sighting(Struct, frozen=True, array_like=True, gc=False):
    """One call, as a transcript shows it. `at` is its ISO time, and `us_only` a surcharge."""

    model: str
    at: str
    tokens: Tokens
    mode: str = ""
    us_only: bool = False


Calls = dict[str, Sighting]


def note_call(calls: Calls, call_id: str, new: Sighting) -> None:
    old = calls.get(call_id)
    if old is not None:
        tokens = old.tokens.at_least(new.tokens)
        new = Sighting(old.model, old.at, tokens, old.mode or new.mode, old.us_only or new.us_only)
    calls[call_id] = new


class Notes(Struct, tag=True):
    """One format's running notes on one file."""

    @staticmethod
    @abstractmethod
    def recognises(line: dict[str, Any]) -> bool: ...

    @abstractmethod
    def take(self, line: bytes) -> None:
        """Note one line, or raise `ValueError` or a msgspec error if it is unreadable."""


class Session(NamedTuple):
    """A session with its subagents. `total` is the agent's own figure for all its calls but those `after_total`."""

    id: str
    calls: Calls
    total: Decimal | None = None
    after_total: frozenset[str] = frozenset()
