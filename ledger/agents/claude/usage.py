"""Claude Code: what the `usage` of one answer shows."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from ledger.rules.budget.calls import ObservedCall, Tokens
from ledger.transcripts.parser import Count, Id

_USUAL_REGIONS = (None, "", "global", "not_available", "us")
_PRICED_TOOLS = ("web_search_requests", "web_fetch_requests")  # a fetch costs only its tokens
_OWN_STEPS = (None, "message", "fallback_message")
_KNOWN_STEPS = (*_OWN_STEPS, "advisor_message", "compaction")


class CacheWrites(Struct, gc=False):
    ephemeral_5m_input_tokens: Count | None = 0
    ephemeral_1h_input_tokens: Count | None = 0


class Usage(Struct, gc=False):
    input_tokens: Count
    output_tokens: Count
    cache_read_input_tokens: Count | None = 0
    cache_creation_input_tokens: Count | None = 0
    cache_creation: CacheWrites | None = None
    server_tool_use: dict[Id, Count | dict[str, Any] | None] | None = None
    speed: Id | None = None
    service_tier: Id | None = None
    inference_geo: Id | None = None
    iterations: "list[Usage] | None" = None
    type: Id | None = None  # of an iteration
    model: Id | None = None  # of an iteration

    def tokens(self) -> Tokens:
        split = self.cache_creation or CacheWrites()
        hour = split.ephemeral_1h_input_tokens or 0
        minutes = max((self.cache_creation_input_tokens or 0) - hour, split.ephemeral_5m_input_tokens or 0)
        searches = (self.server_tool_use and self.server_tool_use.get("web_search_requests")) or 0
        if not isinstance(searches, int):
            raise ValueError("searches without their number")
        return Tokens(self.input_tokens, self.output_tokens, self.cache_read_input_tokens or 0, minutes, hour, searches)

    def mode(self) -> str:
        """All that is not standard is named, so that it needs a price of its own."""
        region = None if self.inference_geo in _USUAL_REGIONS else self.inference_geo
        return " ".join([word for word in (self.speed, self.service_tier, region) if word and word != "standard"])

    def observed(self, model: str, at: str) -> ObservedCall:
        tokens = self.tokens()
        if self.iterations and len(self.iterations) > 1:
            own = (step.tokens() for step in self.iterations if step._is_part_of_a_call_to(model))
            tokens = tokens.at_least(Tokens(*map(sum, zip(*own, strict=True))))
        return ObservedCall(model, at, tokens, self.mode(), self.inference_geo == "us")

    def other_calls(self, call: ObservedCall) -> Iterator[tuple[int, ObservedCall]]:
        """The steps that the answer's own counts leave out: a compaction, an advisor, an attempt before a fallback."""
        for number, step in enumerate(self.iterations or ()):
            if not step._is_part_of_a_call_to(call.model) and any(tokens := step.tokens()):
                model = step.model or call.model
                mode = step.mode() or (call.mode if model == call.model else "")
                if step.type not in _KNOWN_STEPS:
                    mode = f"{mode} {step.type}".strip()
                yield number, ObservedCall(model, call.at, tokens, mode, call.us_only or step.inference_geo == "us")

    def unpriced_tools(self) -> dict[str, int]:
        used = {name: uses for name, uses in (self.server_tool_use or {}).items() if uses and name not in _PRICED_TOOLS}
        return {name: uses if isinstance(uses, int) else 1 for name, uses in used.items()}

    def _is_part_of_a_call_to(self, model: str) -> bool:
        return self.type in _OWN_STEPS and self.model in (None, model)
