"""Google's generateContent. A stream is server-sent events, or one JSON array."""

import re
from typing import Any
from urllib.parse import parse_qsl

from msgspec import Raw

from ledger.common.errors import InvalidInput
from ledger.providers.call import MOST_ANSWERS, NOT_PROMPT, Counting, ModelCall, checked_name, object_of
from ledger.providers.estimates import BUILT_IN_TOOL, TOOL_USES, blocks
from ledger.providers.fields import Fields
from ledger.providers.meter import AnswerTally, PriceOptions
from ledger.providers.prompt import sometimes_read
from ledger.providers.service_tiers import tier_of
from ledger.providers.usage import Json, count, part, parts, snake_case

_NEVER_SEARCH = {"url_context", "code_execution", "computer_use"}
_PARAMETERS = {"alt", "key", "prettyPrint"}  # others can set fields of the request, or take the usage out of the answer


class ContentTally(AnswerTally):
    marks = tuple(map(re.compile, (rb'Reason"', rb'"groundingMetadata"', rb'"error"')))
    running_count = b'"usageMetadata"'
    id_key, model_key = "responseId", "modelVersion"

    def __init__(self, answers: int) -> None:
        super().__init__(answers)
        self._ended: set[int] = set()
        self._grounding: dict[int, dict[str, Any]] = {}

    def take(self, event: Json) -> None:
        self.response |= {key: event[key] for key in (self.id_key, self.model_key) if event.get(key)}
        if usage := part(event, "usageMetadata"):
            self.response["usageMetadata"] = usage
        for place, candidate in enumerate(parts(event, "candidates")):
            index = count(candidate, "index") or place
            if candidate.get("finishReason"):
                self._ended.add(index)
            for name, found in part(candidate, "groundingMetadata").items():
                if isinstance(found, list):
                    kept = self._grounding.setdefault(index, {})
                    kept[name] = max(found, kept.get(name, []), key=len)
        ended = len(self._ended) >= self.answers or bool(part(event, "promptFeedback").get("blockReason"))
        # Counts from before the last candidate ended are not the final ones.
        self.is_whole |= ended and "promptTokenCount" in usage
        self.is_finished |= ended
        if error := event.get("error"):
            self.fail(error)

    def assuming(self, asked: PriceOptions) -> Json:
        usage = self.response.get("usageMetadata", {})
        usage = usage if self.is_whole or not usage else _without_prompt(usage)
        tier = {"serviceTier": asked.tier(usage.get("serviceTier"), usage.get("trafficType")), "trafficType": None}
        # With no tool that searches, a source on the web is a page that the prompt named.
        grounding = [each if asked.may_search else _without_web(each) for each in self._grounding.values()]
        candidates = [{"finishReason": "STOP", "groundingMetadata": each} for each in grounding]
        return self.response | {"usageMetadata": usage | tier, "candidates": candidates}


def _without_prompt(usage: Json) -> dict[str, Any]:
    """Until its last chunk, a stream may count the prompt too high or too low. So the request's size must bound it."""
    others = {name: value for name, value in usage.items() if not name.startswith(("prompt", "cache", "total"))}
    return others | {"promptTokenCount": 0}


def _without_web(grounding: Json) -> Json:
    sources = [each for each in grounding.get("groundingChunks", []) if not (isinstance(each, dict) and "web" in each)]
    return {**grounding, "groundingChunks": sources}


def model_of(path: str, query: str, *requests: Fields) -> str:
    """The one in the path, if nothing else can name another."""
    model = checked_name(path.rpartition("/")[2].partition(":")[0])
    if any(name not in _PARAMETERS for name, _ in parse_qsl(query, keep_blank_values=True)):
        raise InvalidInput(f"runtab's gateway takes only these in Gemini's query: {', '.join(sorted(_PARAMETERS))}")
    if any(request.get("model", str, model).removeprefix("models/") != model for request in requests):
        raise InvalidInput("the request names one model in its path and another in its body")
    return model


class GenerateContent(ModelCall):
    tally = ContentTally
    camel_case = True
    conversation = "contents"
    count_field = "totalTokens"

    def read(self) -> None:
        fields = self.fields
        self.model, self.streams = model_of(self.path, self.query, fields), ":stream" in self.path
        self._config = config = fields.part("generation_config")
        self.take_cap(config.number("max_output_tokens"))
        self.answers = config.number("candidate_count", least=0, most=MOST_ANSWERS) or 1
        self.tier = tier_of(fields.get("service_tier", str, "").lower().removeprefix("service_tier_"))
        asked = str(config.get("response_modalities", Any)).lower() + self.model.replace("tts", "audio")
        self.dear_kinds |= {f"output_{kind}_tokens" for kind in ("image", "audio") if kind in asked}
        if fields.has("cached_content"):
            self.allow_for_unseen_input()
        self._read_tools()
        for name in ("contents", "system_instruction"):
            if fields.mentions(name, b'"inline', b'"fileData"', b'"file_data"'):
                for block in blocks(fields.get(name, Any), "parts", "functionResponse", "function_response"):
                    self._read_part(snake_case(block))

    def changes(self, output_tokens: int) -> dict[str, object]:
        if output_tokens >= self.answer_cap:
            return {}
        changes: dict[str, object] = {"max_output_tokens": output_tokens}
        thinking = self._config.part("thinking_config")
        if (thinking.number("thinking_budget", least=-1) or 0) >= output_tokens:
            changes["thinking_config"] = thinking.changed({"thinking_budget": output_tokens - 1})
        return {"generation_config": self._config.changed(changes)}

    def counting(self) -> Counting:
        """Google does not promise that this counts an answer's schema, or earlier thoughts."""
        request = object_of([b'"model":"models/%b"' % self.model.encode(), *self.fields.without("model", *NOT_PROMPT)])
        left_out = len(self._config.text) + sometimes_read(self.fields.items("contents"))
        path = f"{self.path.rpartition(':')[0]}:countTokens"
        return Counting(path, "", b'{"generateContentRequest":%b}' % request, left_out)

    def _read_tools(self) -> None:
        tools = self.fields.get("tools", list[dict[str, Raw]] | dict[str, Raw], [])
        kinds = {kind for tool in blocks(tools) for kind in snake_case(tool)} - {"function_declarations"}
        self.input_tokens += BUILT_IN_TOOL * len(kinds)
        self.may_search = bool(kinds - _NEVER_SEARCH) or self.fields.has("cached_content")
        if kinds - {"computer_use"}:
            self.allow_for_unlimited_tools(TOOL_USES if self.may_search else 0)

    def _read_part(self, piece: Json) -> None:
        if isinstance(media := piece.get("inline_data") or piece.get("file_data"), dict):
            media_type = snake_case(media).get("mime_type")
            self.allow_for_attachment(media_type, media.get("data"))
            if not str(media_type).startswith(("image", "text", "application")):
                self.dear_kinds.add("input_audio_tokens")
