"""Codex CLI: the lines of one rollout file."""

from typing import Any

from msgspec import MsgspecError, Raw, Struct
from msgspec.json import Decoder

from ledger.budget.calls import ObservedCall, Tokens
from ledger.transcripts.parser import Count, Id, Parser


class Usage(Struct):
    input_tokens: Count
    output_tokens: Count
    cached_input_tokens: Count = 0
    cache_write_input_tokens: Count = 0

    def tokens(self) -> Tokens:
        uncached = self.input_tokens - self.cached_input_tokens - self.cache_write_input_tokens
        if uncached < 0:
            raise ValueError("more cached tokens than input tokens")
        return Tokens(uncached, self.output_tokens, self.cached_input_tokens, self.cache_write_input_tokens)


class Info(Struct):
    total_token_usage: Usage
    last_token_usage: Usage


class Event(Struct):
    type: str = ""
    info: Raw = Raw()
    new_thread_id: Id | None = None
    agent_thread_id: Id | None = None
    item: Any = None
    thread_settings: dict[str, Any] | None = None


class Meta(Struct):
    id: Id
    forked_from_id: Id | None = None
    parent_thread_id: Id | None = None
    source: Any = None
    subagent_history_start_ordinal: int | None = None

    @property
    def spawned_by(self) -> str | None:
        match self.source:
            case {"subagent": {"thread_spawn": {"parent_thread_id": str(parent)}}}:
                return parent
            case {"subagent": _}:
                return self.parent_thread_id or self.forked_from_id
        return self.parent_thread_id


class Turn(Struct):
    model: Id


class UsageRecord(Struct):
    response_id: Id
    usage: Usage
    thread_id: Id | None = None


class Line(Struct):
    type: str = ""
    timestamp: str = ""
    ordinal: int | None = None
    payload: Raw = Raw()


_LINE, _EVENT, _INFO = Decoder(Line), Decoder(Event), Decoder(Info | None)
_META, _TURN, _RECORD = Decoder(Meta), Decoder(Turn), Decoder(UsageRecord)


class Counted(Struct, array_like=True):
    """A `token_count` event that moved the running total."""

    total: Tokens
    call: ObservedCall


class CodexParser(Parser):
    meta: Meta | None = None
    started_at: str = ""
    embeds_parent: bool = False
    model: str = "unknown"
    mode: str = ""
    total: Tokens | None = None
    counted: list[Counted] = []
    recorded: dict[str, ObservedCall] = {}
    children: list[str] = []
    compactions: list[int] = []  # how many calls were counted before each
    skips: int = 0  # times that the running total rose by more than its call

    @staticmethod
    def recognises(line: dict[str, Any]) -> bool:
        return "payload" in line and line.get("type") in ("session_meta", "turn_context", "event_msg", "response_item")

    def take(self, line: bytes) -> None:
        entry = _LINE.decode(line)
        own_from = self.meta and self.meta.subagent_history_start_ordinal
        inherited = bool(own_from and entry.ordinal is not None and entry.ordinal < own_from)
        match entry.type:
            case "session_meta" if self.meta is None:
                self.meta, self.started_at = _META.decode(entry.payload), entry.timestamp
            case "session_meta" if self.meta:
                self.embeds_parent |= _META.decode(entry.payload).id != self.meta.id
            case "turn_context":
                self.model = _TURN.decode(entry.payload).model
            case "event_msg":
                self._take_event(_EVENT.decode(entry.payload), entry.timestamp, inherited)
            case "token_usage_record" if not inherited:
                record = _RECORD.decode(entry.payload)
                if self.meta is None or record.thread_id in (None, self.meta.id):
                    self.recorded[record.response_id] = self._observed(record.usage, entry.timestamp)
            case "compacted" if not inherited:
                self.compactions.append(len(self.counted))

    def _take_event(self, event: Event, at: str, inherited: bool) -> None:
        if event.type == "token_count" and (info := _INFO.decode(event.info or b"null")):
            total, call = info.total_token_usage.tokens(), self._observed(info.last_token_usage, at)
            if total != self.total and call.tokens.total and not inherited:
                self.counted.append(Counted(total, call))
                self.skips += self.total is not None and total.total - self.total.total > call.tokens.total
            self.total = total
        elif event.type == "thread_settings_applied" and event.thread_settings:
            self.mode = "priority" if event.thread_settings.get("service_tier") in ("priority", "fast") else ""
        elif not inherited:
            item = event.item if isinstance(event.item, dict) else {}
            child = event.new_thread_id or event.agent_thread_id or item.get("agent_thread_id")
            if isinstance(child, str) and child not in self.children:
                self.children.append(child)

    def _observed(self, usage: Usage, at: str) -> ObservedCall:
        return ObservedCall(self.model, at, usage.tokens(), self.mode)


def meta_in(line: bytes) -> Meta | None:
    try:
        return _META.decode(_LINE.decode(line).payload)
    except (MsgspecError, ValueError, RecursionError):
        return None
