"""What a model call is known by, so that two sights of one call count once, and two calls never count as one.

A call goes by the id that its provider or its agent gave it. Where that is missing or not unique, an id is made here.
These spellings are in stored events, so they never change, and nothing else builds one or takes one apart.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple, NewType

CallId = NewType("CallId", str)

_PAIRED = " = "
_TOTAL = "total "
_FEES = "/fees"
# Replay depends on this pattern, so it belongs to the rules and not to the providers' packages.
# Google's ids have no prefix: they are random, in base 64.
_PROVIDERS_ID = re.compile(r"(msg|resp)_.+|(chatcmpl|gen)-.{8,}|(?=(.*[A-Z]){3})(?=.*[a-z])(?!.*[a-z]{7})[\w-]{22,24}")


def is_a_providers(call: CallId) -> bool:
    """Only such an id means the same call in every tree."""
    return _PROVIDERS_ID.fullmatch(call) is not None


# Some relays give every answer the same id. The first call keeps it, and each later one gets its own.


def logged_again(given: CallId, at: str, prompt_tokens: int) -> CallId:
    """For a later call in a transcript."""
    return CallId(f"{given}@{at}#{prompt_tokens}")


def is_logged_again(call: CallId, given: CallId | None = None) -> bool:
    return "@" in call if given is None else call.startswith(f"{given}@")


def spent_again(given: CallId, prompt_tokens: int) -> CallId:
    """For a later call in a spend."""
    return CallId(f"{given}#{prompt_tokens}")


def held_again(given: CallId, hold_seq: int) -> CallId:
    """For a later call through the gateway, which has a hold for each."""
    return CallId(f"{given}#h{hold_seq}")


def as_given(spent: CallId) -> CallId:
    """The id that a spend or the gateway was given."""
    return CallId(spent.partition("#")[0])


# Calls that nobody gave an id.


def made_up(unique: str) -> CallId:
    """For an answer through the gateway."""
    return CallId(f"gateway-{unique}")


def step_of(answer: str, step: str) -> CallId:
    """For a step that an answer's own counts leave out, such as a compaction. With no `step`, the answer itself."""
    return CallId(f"{answer}/{step}" if step else answer)


def fees_of(answer: CallId) -> CallId:
    """For the fees of an answer's tools, where a transcript has them apart from its tokens."""
    return CallId(answer + _FEES)


def billed_with(call: CallId) -> CallId:
    """The answer whose fees these are. Any other call is billed by itself."""
    return CallId(call.removesuffix(_FEES))


def search_of(call_or_thread: str, number: int) -> CallId:
    return CallId(f"{call_or_thread}/search/{number}")


def from_counts(thread: str, counts: tuple[int, int, int], occurrence: int) -> CallId:
    """`counts` are the prompt, cached and output tokens. `occurrence` tells a thread's equal calls apart."""
    return CallId("{}/{}-{}-{}/{}".format(thread, *counts, occurrence))


def thread_of(call: CallId) -> str:
    """Of a call that is known by its counts, or a thread's search."""
    return call.partition("/")[0]


class Pair(NamedTuple):
    """One call under two ids. The pair is stored as a call of no cost, so that neither id is ever paired again."""

    settled: CallId  # by the gateway
    logged: CallId  # by an agent that does not log the provider's ids

    @property
    def id(self) -> CallId:
        return CallId(f"{self.settled}{_PAIRED}{self.logged}")


def pairs_among(calls: Iterable[str]) -> list[Pair]:
    parts = (call.rpartition(_PAIRED) for call in calls if _PAIRED in call)
    return [Pair(CallId(settled), CallId(logged)) for settled, _, logged in parts]


# What a charge is known by across trees.


def charge_name(call: CallId, model: str, prompt_tokens: int) -> str:
    """An id alone will not do: another tree may have another call under it."""
    return f"{call} {model} {prompt_tokens}"


def call_charged(name: str | None, model: str | None) -> CallId:
    return CallId((name or "").rpartition(" ")[0].removesuffix(f" {model}"))


def total_name(session: str) -> str:
    """For the part of an agent's own total that no call explains."""
    return _TOTAL + session


def is_total(name: str | None) -> bool:
    return (name or "").startswith(_TOTAL)
