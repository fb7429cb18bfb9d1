"""Providers with a tokenizer, a prompt cache and counting routes. They bill each call for what it sent."""

import re
from decimal import Decimal
from functools import lru_cache

from tests.support import provider_answers as answers
from tests.support.providers import LONG_RATES, RATES, Providers

CONVERSATIONS = "messages", "input", "contents"
SETTINGS = "system", "instructions", "systemInstruction", "tools"


def tokens_in(value):
    """A word is a token, and so is each other character that is no space."""
    if isinstance(value, dict):
        return sum(tokens_in(each) for name, each in value.items() if name not in ("cache_control", "type"))
    if isinstance(value, list):
        return sum(map(tokens_in, value))
    return _tokens_of(str(value))


@lru_cache(256)
def _tokens_of(text):
    return len(re.findall(r"[A-Za-z]{1,12}|\S", text))


def prompt_of(request):
    return sum(tokens_in(request[name]) for name in (*CONVERSATIONS, *SETTINGS) if name in request)


class CountingProviders(Providers):
    """The cache has the last call's prompt, unless the thinking settings changed or `caches` is off."""

    def __init__(self):
        super().__init__()
        self.caches, self.counts, self.prompts, self._thinking = True, True, [], None

    @property
    def countings(self):
        return [each for each in self.requests if re.search("count_tokens|input_tokens|countTokens", each.path)]

    def count(self, exchange):
        if not self.counts:
            return 404, {"error": "no such route"}
        if {"max_tokens", "max_output_tokens", "stream", "metadata", "store"} & set(request := exchange.json):
            return 400, {"error": "extra inputs are not permitted"}
        if "countTokens" in exchange.path:
            return 200, {"totalTokens": prompt_of(request["generateContentRequest"])}
        return 200, {"input_tokens": prompt_of(request)}

    def prompt(self, exchange):
        request = exchange.json
        is_cached = self.caches and self.prompts and request.get("thinking") == self._thinking
        tokens, self._thinking = prompt_of(request), request.get("thinking")
        cached = min(tokens, self.prompts[-1]) if is_cached else 0
        self.prompts.append(tokens)
        return tokens - cached, cached

    def answer(self, api, exchange):
        """Anthropic writes to its cache what it did not read there, for a quarter more."""
        twist, whole, events = super().answer(api, exchange)
        if api is answers.messages and "usage" in whole and b"cache_control" in exchange.body:
            written = whole["usage"]["input_tokens"]
            for usage in whole["usage"], *(event["message"]["usage"] for _, event in events[:1]):
                usage |= {"input_tokens": 0, "cache_creation_input_tokens": written}
            rates = (RATES | LONG_RATES if self.prompts[-1] > 200_000 else RATES)[whole["model"].split("-2025")[0]]
            exchange.cost += written * Decimal(rates[0]) / 4 / 10**6
        return twist, whole, events
