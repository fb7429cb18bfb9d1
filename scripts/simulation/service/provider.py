"""A model provider that keeps its own bill, from its own prices. It imports nothing of runtab's.

It has every fault that the gateway says it can bear. It keeps to what the gateway assumes: it obeys the output cap,
counts at most a token for each byte, and bills nothing for a request that it rejects.
"""

import json
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from scripts.simulation.service.apis import BY_PATH, CHAT, MESSAGES, RESPONSES, Answer, Api, Asked, Json, Usage, event

Reply = list[tuple[float, bytes | None]]  # each piece after so many seconds; `None` breaks the connection

FAULTS = [
    *("rejections", "errors before billing", "errors after billing", "connections lost before an answer"),
    *("answers cut", "streams ended early", "streams ended by an error", "answers without usage", "repeated ids"),
    *("slow answers", "silences", "counts refused", "usage options rejected"),
]
LONG_PROMPT = 200_000
THINKING = 400  # tokens a second


class Rates(NamedTuple):
    """Billionths of a dollar for a token."""

    fresh: int
    read: int
    output: int
    written: int = 0
    written_for_an_hour: int = 0


class Listed(NamedTuple):
    most_output: int
    standard: Rates
    long: Rates | None = None
    priority: Rates | None = None


MODELS = {
    "claude-haiku-4-5": Listed(64_000, Rates(1000, 100, 5000, 1250, 2000)),
    "claude-sonnet-4-5": Listed(64_000, Rates(3000, 300, 15_000, 3750, 6000), Rates(6000, 600, 22_500, 7500, 12_000)),
    "gpt-4.1": Listed(32_768, Rates(2000, 500, 8000), priority=Rates(3500, 875, 14_000)),
    "gpt-5": Listed(128_000, Rates(1250, 125, 10_000), priority=Rates(2500, 250, 20_000)),
    "gemini-2.5-flash": Listed(65_536, Rates(300, 30, 2500)),
    "gemini-2.5-pro": Listed(65_536, Rates(1250, 125, 10_000), Rates(2500, 250, 15_000)),
    "house-model": Listed(8192, Rates(7000, 700, 21_000)),  # no list has it, so the gateway must find its limit
}


class Provider:
    def __init__(self, chance: Random, strikes: Callable[..., bool], bill: Callable[[str, int], object]) -> None:
        """`bill` is told of every call that arrives: whose tag it has, and what it costs."""
        self._chance, self._strikes, self._bill, self._answers = chance, strikes, bill, 0

    def reply(self, path: str, tag: str, body: bytes) -> Reply:
        api, request = next(api for start, api in BY_PATH.items() if path.startswith(start)), json.loads(body)
        asked, strikes, pick = api.read(path, request), self._strikes, self._chance.choice
        if "count" in path or "input_tokens" in path:
            tokens = _tokens(asked.texts)
            counted = {"input_tokens": tokens, "totalTokens": tokens}
            return self._whole(500, api.error) if strikes("counts refused") else self._whole(200, counted)
        self._bill(tag, 0)
        if (asked.cap or 0) > MODELS[asked.model].most_output:
            return self._whole(400, api.error)
        if "stream_options" in request and strikes("usage options rejected", 0.3):
            return self._whole(400, api.error)
        if strikes("rejections"):
            return self._whole(pick([400, 429, 500, 503, 529]), api.error)
        if strikes("errors before billing"):
            return pick([self._whole(502, api.error), self._whole(504, api.error), [(0.1, None)]])
        fails = asked.streams and strikes("streams ended by an error")
        answer = self._answer(api, asked, THINKING if fails else None)
        self._bill(tag, _cost(api, asked, answer.usage))
        if strikes("errors after billing"):
            return self._whole(pick([408, 502, 504, 524]), api.error)
        if strikes("connections lost before an answer"):
            return [(self._chance.random(), None)]
        return self._sent(api, *api.answer(answer, request), streams=asked.streams, fails=fails)

    def _answer(self, api: Api, asked: Asked, thought: int | None) -> Answer:
        """An answer that is going to fail has only its text, and what it has `thought`."""
        chance, prompt, cap = self._chance, _tokens(asked.texts), asked.cap or MODELS[asked.model].most_output
        read = chance.choice([0, chance.randrange(prompt)])
        written = chance.choice([0, prompt - read, prompt - read]) if api is MESSAGES else 0
        text = "x" * min(cap, chance.randrange(1, 200))
        each = cap if chance.random() < 0.15 else min(cap, len(text) + chance.randrange(3000))
        output = min(cap, len(text) + thought) if thought else each * (2 if api is CHAT and asked.option else 1)
        self._answers += not self._strikes("repeated ids")
        usage = Usage(prompt - read - written, read, written, output)
        return Answer(f"{self._answers:024}", asked, usage, text, not self._strikes("answers without usage"))

    def _sent(self, api: Api, whole: Json, events: list[Json | str], *, streams: bool, fails: bool) -> Reply:
        chance, strikes = self._chance, self._strikes
        events = [*events[:2], api.error] if fails else events
        body = b"".join(map(event, events)) if streams else json.dumps(whole).encode()
        ending: bytes | None = b"0\r\n\r\n"
        is_silent = not fails and strikes("silences", 0.03)
        if is_silent or (not fails and strikes("answers cut")):
            body, ending = body[: chance.randrange(1, len(body) + 1)], None
        elif streams and not fails and strikes("streams ended early"):
            body = body[: chance.choice([chance.randrange(1, len(body)), body.rindex(b"\n\n", 0, -2) + 2])]
        kind = b"text/event-stream" if streams else b"application/json"
        head = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ntransfer-encoding: chunked\r\n\r\n" % kind
        split = chance.randrange(len(body))
        first, rest = (b"%x\r\n%b\r\n" % (len(part), part) if part else b"" for part in (body[:split], body[split:]))
        seconds = 400 * chance.random() if strikes("slow answers", 0.3) else 1 if fails else chance.random()
        reply: Reply = [(chance.random() / 2, head + first), (seconds, rest + (ending or b""))]
        return reply if ending or is_silent else [*reply, (chance.random() / 10, None)]

    def _whole(self, status: int, answer: Json) -> Reply:
        body = json.dumps(answer).encode()
        head = b"HTTP/1.1 %d -\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % (status, len(body))
        return [(self._chance.random() / 10, head + body)]


def _tokens(texts: list[str]) -> int:
    """Text with no spaces takes a token for each byte."""
    return sum(3 + (len(text) // 4 if " " in text else len(text)) for text in texts)


def _cost(api: Api, asked: Asked, usage: Usage) -> int:
    listed = MODELS[asked.model]
    is_long, has_priority = usage.prompt > LONG_PROMPT, api is RESPONSES and asked.option
    rates = (is_long and listed.long) or (has_priority and listed.priority) or listed.standard
    written = rates.written_for_an_hour if asked.option else rates.written
    return usage.fresh * rates.fresh + usage.read * rates.read + usage.written * written + usage.output * rates.output
