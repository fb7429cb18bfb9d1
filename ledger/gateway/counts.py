"""A closer bound on a call's input than its bytes, from what the provider has counted. No text is kept."""

import asyncio
from contextlib import suppress
from threading import Lock
from typing import NamedTuple

import aiohttp
import msgspec

from ledger.common.recent import Recent
from ledger.gateway.forwarding import Outgoing
from ledger.providers.call import ModelCall
from ledger.providers.meter import Meter
from ledger.providers.prompt import Prompt, sometimes_read

MOST_KEPT = 20_000
WORTH_COUNTING = 4_000  # tokens; fewer hold too little money to matter
MOST_BYTES_A_TOKEN = 20  # a count below this leaves something out, such as the cached tokens
LONGEST_COUNT = 2**16  # bytes of the counting route's answer


class _Counted(NamedTuple):
    tokens: int
    beyond_bytes: int


class Recalled(NamedTuple):
    counted: int
    uncounted: int  # at most


class PromptCounts:
    """What earlier calls were billed for, by the digest of their prompt and of whose they were."""

    def __init__(self) -> None:
        self._counted: Recent[bytes, _Counted] = Recent(MOST_KEPT)
        self._lock = Lock()

    def note(self, digest: bytes, call: ModelCall, meter: Meter) -> None:
        if (tokens := meter.prompt_tokens()) and _is_credible(tokens, call):
            with self._lock:
                earlier = self._counted.get(digest, _Counted(0, 0))
                self._counted[digest] = _Counted(max(tokens, earlier.tokens), call.beyond_bytes)

    def recall(self, prompt: Prompt, call: ModelCall) -> Recalled | None:
        """From the longest earlier prompt with which this one begins."""
        for length, digest in reversed(list(enumerate(prompt.digests))):
            if earlier := self._counted.get(digest):
                seen, new = prompt.messages[:length], prompt.messages[length:]
                added = sum(map(len, new)) + call.beyond_bytes - earlier.beyond_bytes + prompt.mark_bytes
                return Recalled(earlier.tokens, max(0, added) + sometimes_read([*seen, *call.fields.items("tools")]))
        return None


def is_worth_counting(call: ModelCall) -> bool:
    """Another model may count the same text otherwise."""
    is_one_model = not call.lets_provider_choose and all(turn.model == call.model for turn in call.further_turns)
    return bool(call.conversation) and is_one_model and call.shown_tokens > WORTH_COUNTING


async def ask_provider(
    session: aiohttp.ClientSession, request: Outgoing, call: ModelCall, seconds: float
) -> int | None:
    """By its free counting route. `None` if it gives no count in time."""
    with suppress(aiohttp.ClientError, TimeoutError, ValueError, RecursionError):
        async with asyncio.timeout(seconds), await request.for_plain_answer().send(session) as response:
            answer = b""
            while len(answer) < LONGEST_COUNT and (chunk := await response.content.readany()):
                answer += chunk
        tokens = call.counted(msgspec.json.decode(answer, type=dict)) if response.status == 200 else 0
        if _is_credible(tokens, call):
            return tokens + tokens // 100  # providers call it an estimate
    return None


def _is_credible(tokens: int, call: ModelCall) -> bool:
    return tokens * MOST_BYTES_A_TOKEN >= max(1, call.shown_tokens)
