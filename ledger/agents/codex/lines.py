"""Codex CLI: the lines of one rollout file."""

from operator import sub
from typing import Any

from msgspec import MsgspecError, Struct
from msgspec.json import Decoder, decode

from ledger.agents.codex.format import (
    CodexEvent,
    CodexLine,
    Compaction,
    ConversationItem,
    Info,
    Meta,
    Turn,
    UsageRecord,
)
from ledger.providers.openai.usage import SEARCHES
from ledger.rules.budget.calls import ObservedCall, Tokens
from ledger.transcripts.parser import Parser

_LINE, _EVENT, _INFO = Decoder(CodexLine), Decoder(CodexEvent), Decoder(Info | None)
_META, _TURN, _RECORD = Decoder(Meta), Decoder(Turn), Decoder(UsageRecord)
_ITEM, _COMPACTION = Decoder(ConversationItem), Decoder(Compaction)


class TokenCount(Struct, array_like=True):
    """A `token_count` event that moved the running total."""

    total: Tokens
    call: ObservedCall
    has_cache_writes: bool  # it has that count, even if it is zero


class HostedTool(Struct, array_like=True):
    """One use of a tool that the provider runs."""

    kind: str
    fee: str
    id: str | None
    after: int  # how many calls were counted before it
    call: ObservedCall


class CodexParser(Parser):
    meta: Meta | None = None
    started_at: str = ""
    embeds_parent: bool = False
    model: str = "unknown"
    mode: str = ""
    total: Tokens | None = None
    counted: list[TokenCount] = []
    recorded: dict[str, ObservedCall] = {}
    children: list[str] = []
    compactions: list[int] = []  # how many calls were counted before each that is not one of them
    skips: int = 0  # times that the running total rose by more than its call
    tools: list[HostedTool] = []
    turn_has_answer: bool = False
    turn_has_count: bool = False
    silent_turns: list[int] = []  # how many calls were counted before each turn with an answer and no count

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
                    self.recorded[record.response_id] = self._observed(
                        record.usage.tokens(), entry.timestamp, record.model
                    )
                    self.turn_has_count = True
            case "compacted" if not inherited:
                own = self.recorded.get(_COMPACTION.decode(entry.payload or b"{}").compaction_response_id or "")
                if not (own and self.counted and self.counted[-1].call.tokens == own.tokens):
                    self.compactions.append(len(self.counted))
            case "response_item" if not inherited:
                self._take_item(_ITEM.decode(entry.payload), entry.timestamp)
            case _ if not inherited and _states_usage(decode(entry.payload or b"null")):
                raise ValueError("usage on a line of unknown type")

    def _take_item(self, item: ConversationItem, at: str) -> None:
        self.turn_has_answer |= item.is_answer
        if fee := item.fee:
            call = self._observed(Tokens(web_searches=int(fee == SEARCHES)), at)
            self.tools.append(HostedTool(item.type, fee, item.id, len(self.counted), call))

    def _take_event(self, event: CodexEvent, at: str, inherited: bool) -> None:
        if event.type == "token_count" and (info := _INFO.decode(event.info or b"null")):
            total, call = info.total_token_usage.tokens(), self._observed(info.last_token_usage.tokens(), at)
            if (latest := next(reversed(self.recorded.values()), None)) and self._rise_to(total) == latest.tokens:
                call = self._observed(latest.tokens, at)  # after an answer that hit its cap, the last usage is stale
            if total != self.total and call.tokens.total and not inherited:
                self.counted.append(TokenCount(total, call, info.last_token_usage.cache_write_input_tokens is not None))
                self.turn_has_count = True
                self.skips += self.total is not None and total.total - self.total.total > call.tokens.total
            self.total = total
        elif event.type == "thread_settings_applied" and event.thread_settings:
            self.mode = event.thread_settings.mode
        elif event.type in ("task_complete", "turn_aborted"):
            if self.turn_has_answer and not self.turn_has_count:
                self.silent_turns.append(len(self.counted))
            self.turn_has_answer = self.turn_has_count = False
        elif event.info and _states_usage({"info": decode(event.info)}):
            raise ValueError("usage in an event of unknown type")
        elif not inherited:
            item = event.item if isinstance(event.item, dict) else {}
            child = event.new_thread_id or event.agent_thread_id or item.get("agent_thread_id")
            if isinstance(child, str) and child not in self.children:
                self.children.append(child)

    def _rise_to(self, total: Tokens) -> Tokens:
        return Tokens._make(map(sub, total, self.total or Tokens()))

    def _observed(self, tokens: Tokens, at: str, model: str | None = None) -> ObservedCall:
        return ObservedCall(model or self.model, at, tokens, self.mode)


def _states_usage(payload: object) -> bool:
    match payload:
        case {"info": {"last_token_usage": _} | {"total_token_usage": _}} | {"usage": {"input_tokens": _}}:
            return True
    return False


def meta_in(line: bytes) -> Meta | None:
    try:
        return _META.decode(_LINE.decode(line).payload)
    except (MsgspecError, ValueError, RecursionError):
        return None
