"""OpenAI's Chat Completions, which many other upstreams speak too."""

import re
from typing import Any

from ledger.providers.call import MOST_ANSWERS, Host, ModelTurn, checked_name, with_thinking_under
from ledger.providers.estimates import TOOL_USES, blocks
from ledger.providers.meter import AnswerTally, PriceOptions
from ledger.providers.models import family_of
from ledger.providers.openai.call import OpenAiCall
from ledger.providers.openai.tools import OWN_TOOLS, Tool
from ledger.providers.usage import Json, count, part, parts

_CAPS = "max_completion_tokens", "max_tokens"
# A stream has its usage with `stream_options.include_usage` on the first, and unasked on the second.
_USAGE_IF_ASKED = "openai", "azure"
_USAGE_UNASKED = "groq", "mistral", "openrouter", "perplexity"
_SEARCHING_MODEL = re.compile(r"-search-|:online|\b(compound|sonar)\b")
_LARGEST_USAGE_CHUNK = 2**16  # a longer event is not kept waiting
_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")
_USAGE_CHUNK = re.compile(rb'"choices"\s*:\s*\[\s*\]'), re.compile(rb'"usage"\s*:\s*\{')


class WithoutUsageChunk:
    """Takes the last chunk out of a stream. It has no choices, so it would break a program that reads the first."""

    def __init__(self) -> None:
        self._pending = b""

    def __call__(self, data: bytes) -> bytes:
        """What to pass on now. Give it nothing to get the rest."""
        *events, self._pending = _EVENT_END.split(self._pending + data)
        kept = b"".join(event for event in events if not all(mark.search(event) for mark in _USAGE_CHUNK))
        if not data or len(self._pending) > _LARGEST_USAGE_CHUNK:
            kept, self._pending = kept + self._pending, b""
        return kept


class ChatTally(AnswerTally):
    marks = tuple(
        map(
            re.compile, (rb'"usage"\s*:\s*\{', rb'"finish_reason"\s*:\s*"', rb"\[DONE\]", rb'"e(?:rror|xecuted_tools)"')
        )
    )

    def __init__(self, answers: int) -> None:
        super().__init__(answers)
        self._has_ended = self._ran_tools = False
        self._ended: set[int] = set()

    def take(self, event: Json) -> None:
        choices, usage = parts(event, "choices"), part(event, "usage") or part(part(event, "x_groq"), "usage")
        self.response |= {name: event[name] for name in ("id", "model", "service_tier") if event.get(name)}
        self.response |= {"usage": usage} if usage else {}
        for choice in choices:
            self._ran_tools |= any(part(choice, name).get("executed_tools") for name in ("message", "delta"))
            if choice.get("finish_reason"):
                self._ended.add(count(choice, "index"))
        is_all = any("message" in choice and "delta" not in choice for choice in choices)
        is_last = not choices and bool(usage.get("completion_tokens"))  # some upstreams send no [DONE] after it
        ends_a_choice = any(choice.get("finish_reason") for choice in choices)
        self._has_ended |= is_all or is_last or ends_a_choice
        if usage or ends_a_choice:  # some give a running count, which is final only once the text has ended
            self.is_whole = bool(usage) and self._has_ended
        self.is_finished |= is_all or is_last
        if error := event.get("error"):
            self.fail(error)

    def close(self) -> None:
        self.is_finished |= len(self._ended) >= self.answers

    def assuming(self, asked: PriceOptions) -> Json:
        # Groq bills for the tools that it runs, and does not count them.
        usage = self.response.get("usage", {}) | ({"executed_tools": 1} if self._ran_tools else {})
        return self.response | {"usage": usage, "service_tier": asked.tier(self.response.get("service_tier"))}


class ChatCompletion(OpenAiCall):
    tally = ChatTally
    conversation = "messages"

    def read(self) -> None:
        super().read()
        fields = self.fields
        if self.streams and not fields.part("stream_options").get("include_usage", bool):
            self.stream_filter = WithoutUsageChunk()
        self._caps = {name: cap for name in _CAPS if (cap := fields.number(name))}
        self.take_cap(max(self._caps.values(), default=None))
        self.answers = max(fields.number(name, most=MOST_ANSWERS) or 1 for name in ("n", "best_of"))
        self.further_turns += (ModelTurn(checked_name(model), self.tier) for model in fields.get("models", list, []))
        self.may_fall_back = bool(self.further_turns)
        self.may_be_trimmed = any(map(fields.has, ("transforms", "plugins", "context_management")))
        has_hosted_tools = any(tool.type not in OWN_TOOLS for tool in fields.get("tools", list[Tool], []))
        asks_for_tools = fields.has("web_search_options") or fields.get("plugins", Any)
        if has_hosted_tools or asks_for_tools or _SEARCHING_MODEL.search(self.model):
            self.allow_for_unlimited_tools(TOOL_USES)
        if "audio" in fields.get("modalities", list, []):
            self.dear_kinds |= {"input_audio_tokens", "output_audio_tokens"}
        if fields.mentions("messages", b'_url"', b'audio"', b'"file"'):
            for block in blocks(fields.get("messages", Any), "content"):
                self._read_block(block)

    def going_to(self, host: Host) -> None:
        super().going_to(host)
        self.needs_usage_option = host.provider in _USAGE_IF_ASKED
        if host.provider in _USAGE_UNASKED:
            self.stream_filter = None

    def changes(self, output_tokens: int) -> dict[str, object]:
        changes: dict[str, object] = {name: output_tokens for name, cap in self._caps.items() if cap > output_tokens}
        if self.lacks_cap and output_tokens < self.answer_cap:
            # OpenAI's reasoning models reject the older name, and many other upstreams ignore the newer.
            is_openais = family_of(self.model) == "openai" and "gpt-oss" not in self.model
            changes["max_completion_tokens" if is_openais else "max_tokens"] = output_tokens
        if changes:
            changes |= with_thinking_under(output_tokens, self.fields)
        if self.stream_filter:
            changes["stream_options"] = self.fields.part("stream_options").changed({"include_usage": True})
        return changes

    def _read_block(self, block: Json) -> None:
        match block:
            case {"type": "image_url", "image_url": dict(image)}:
                self.allow_for_image(image.get("url"), image.get("detail"))
            case {"type": "image_url", "image_url": url}:
                self.allow_for_image(url, None)
            case {"type": "file", "file": dict(file)}:
                self.allow_for_file(file.get("file_data"))
            case {"type": "input_audio", "input_audio": dict(audio)} | {"audio": dict(audio)}:
                self.allow_for_audio(audio.get("data"))
            case {"type": str(kind)} if kind.endswith("_url"):  # video or documents, on other upstreams
                self.allow_for_unseen_input()
