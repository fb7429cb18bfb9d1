"""OpenAI's Chat Completions, which many other upstreams speak too."""

import re
from typing import Any

from ledger.gateway.apis.call import Turn, checked_name, with_thinking_under
from ledger.gateway.apis.estimates import beyond_its_bytes, blocks, usual_cap
from ledger.gateway.apis.meter import Tally
from ledger.gateway.apis.openai import OpenAiCall
from ledger.pricing.providers import family_of
from ledger.responses.usage import Json, part, parts

_CAPS = "max_completion_tokens", "max_tokens"


class ChatTally(Tally):
    marks = re.compile(rb'"usage"\s*:\s*\{'), re.compile(rb"\[DONE\]"), re.compile(rb'"error"')

    def take(self, event: Json) -> None:
        self.response |= {name: event[name] for name in ("id", "model", "service_tier", "usage") if event.get(name)}
        choices = parts(event, "choices")
        if event.get("error") or any("message" in choice and "delta" not in choice for choice in choices):
            self.is_finished = True
        if usage := part(event, "usage"):
            # Some upstreams give a running count in every chunk.
            ended = all(choice.get("finish_reason") for choice in choices)
            self.is_whole = ended or (self.is_finished and not event.get("error"))
            self.is_finished |= not choices and bool(usage.get("completion_tokens"))

    def take_done(self) -> None:
        self.is_whole |= "usage" in self.response and not self.is_finished
        self.is_finished = True

    def assuming(self, tier: str) -> Json:
        return {"service_tier": tier} | self.response


class ChatCompletion(OpenAiCall):
    tally = ChatTally

    def read(self) -> None:
        super().read()
        fields = self.fields
        self._caps = {name: cap for name in _CAPS if (cap := fields.number(name))}
        self.output_cap = max(self._caps.values(), default=0) or usual_cap(self.model)
        self.answers = max(fields.number("n") or 1, fields.number("best_of") or 1)
        self.further_turns += (Turn(checked_name(model), self.tier) for model in fields.get("models", list, []))
        if fields.has("web_search_options") or "-search-" in self.model:
            self.allow_for_server_tools()
        if "audio" in fields.get("modalities", list, []):
            self.dear_kinds |= {"input_audio_tokens", "output_audio_tokens"}
        if fields.mentions("messages", b'"image_url"', b'audio"', b'"file"'):
            for block in blocks(fields.get("messages", Any), "content"):
                self._read_block(block)

    def changes(self, output_tokens: int) -> dict[str, object]:
        changes: dict[str, object] = {name: output_tokens for name, cap in self._caps.items() if cap > output_tokens}
        if not self._caps:
            # OpenAI's reasoning models reject the older name, and many other upstreams ignore the newer.
            is_openais = family_of(self.model) == "openai" and "gpt-oss" not in self.model
            changes["max_completion_tokens" if is_openais else "max_tokens"] = output_tokens
        if changes:
            changes |= with_thinking_under(output_tokens, self.fields)
        if self.streams and not (options := self.fields.part("stream_options")).get("include_usage", bool):
            changes["stream_options"] = options.changed({"include_usage": True})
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
                self.dear_kinds.add("input_audio_tokens")
                self.input_tokens += beyond_its_bytes("audio", audio.get("data"))
