"""Codex CLI: the parts of a rollout's lines that bear on cost."""

import re
from typing import Annotated, Any

import msgspec
from msgspec import Raw, Struct

from ledger.providers.openai.usage import billed_as
from ledger.providers.service_tiers import tier_of
from ledger.providers.usage import Count, Id, split_prompt
from ledger.rules.budget.calls import Tokens

_LOGS_CACHE_WRITES = 0, 147  # a version that is known to


class CodexUsage(Struct):
    input_tokens: Count
    output_tokens: Count
    cached_input_tokens: Count = 0
    cache_write_input_tokens: Count | None = None

    def tokens(self) -> Tokens:
        written = self.cache_write_input_tokens or 0
        return split_prompt(self.input_tokens, self.output_tokens, self.cached_input_tokens, written)


class Info(Struct):
    total_token_usage: CodexUsage
    last_token_usage: CodexUsage


class ThreadSettings(Struct):
    service_tier: Id | None = None

    @property
    def mode(self) -> str:
        """Codex has a name of its own for the priority tier."""
        return "priority" if self.service_tier == "fast" else tier_of(self.service_tier)


class Typed(Struct):
    type: str = ""


class ConversationItem(Struct):
    """A part of the conversation."""

    type: Id = ""
    id: Id | None = None
    role: str | None = None
    status: str | None = None
    action: Typed | None = None
    environment: Typed | None = None

    @property
    def is_answer(self) -> bool:
        return self.role == "assistant" or self.type == "reasoning" or self.type.endswith("_call")

    @property
    def fee(self) -> str | None:
        """If the provider ran a tool that it bills apart."""
        action, environment = self.action and self.action.type, self.environment and self.environment.type
        return billed_as(self.type, self.status, action, environment)


class CodexEvent(Struct):
    type: str = ""
    info: Raw = Raw()
    new_thread_id: Id | None = None
    agent_thread_id: Id | None = None
    item: Any = None
    thread_settings: ThreadSettings | None = None


class Meta(Struct):
    id: Annotated[str, msgspec.Meta(min_length=1, max_length=300)]
    cwd: str | None = None
    forked_from_id: Id | None = None
    parent_thread_id: Id | None = None
    source: Any = None
    subagent_history_start_ordinal: int | None = None
    cli_version: Any = None

    @property
    def logs_cache_writes(self) -> bool:
        version = re.match(r"(\d{1,9})\.(\d{1,9})", str(self.cli_version))
        return version is not None and tuple(map(int, version.groups())) >= _LOGS_CACHE_WRITES

    @property
    def agent_type(self) -> object:
        """The name that a subagent was given, or else its role, or else what Codex itself started it for."""
        match self.source:
            case {"subagent": {"thread_spawn": {"agent_path": str(path)}}}:
                return path.rpartition("/")[2]
            case {"subagent": {"thread_spawn": {"agent_role": kind}} | {"other": kind} | kind}:
                return kind
        return None

    @property
    def is_subagent(self) -> bool:
        return bool(self.spawned_by or self.agent_type)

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
    usage: CodexUsage
    thread_id: Id | None = None
    model: Id | None = None


class Compaction(Struct):
    compaction_response_id: Id | None = None


class CodexLine(Struct):
    type: str = ""
    timestamp: str = ""
    ordinal: int | None = None
    payload: Raw = Raw()
