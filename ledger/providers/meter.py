"""Read an answer's usage as it passes. An answer that cannot be read is an unknown cost, and never an error."""

import json
import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from typing import Any, ClassVar, NamedTuple
from uuid import uuid4

import msgspec

from ledger.providers.framing import Events, Objects
from ledger.providers.reader import spends_of
from ledger.providers.service_tiers import DISCOUNTED, states_a_tier, tier_of
from ledger.providers.usage import UNSTATED_REGIONS, Json, Options, Unreadable, name_of
from ledger.rules.budget.call_ids import made_up
from ledger.rules.budget.calls import Tokens

LARGEST_EVENT = 64 * 2**20  # also of an answer that is not streamed

# What the APIs wrap around each piece of output. A quote in the output itself is escaped, and so is a line break.
_WRAPPING = re.compile(
    rb'[{,] ?"(?:type|id|item_id|object|model|service_tier|system_fingerprint|obfuscation)": ?"[^"\\]*+"'
    rb'|[{,] ?"(?:\w*index|sequence_number|created|logprobs|finish_reason|usage)": ?(?:\d++|null|\[\])'
    rb'|[{,] ?"(?:choices|delta|text|thinking|partial_json|content)": ?[\["]?'
    rb'|event: [\w.]++\r?\n|data: (?=\{")|"?[]}]++ *+\r?\n\r?\n'
)
_CUT_OFF = re.compile(rb'[rR]eason"\s*:\s*"(?:max_tokens|length|max_output_tokens|MAX_TOKENS)"')
_ERROR_NAME = re.compile(r"[A-Za-z_]{1,40}|\d{3}")


class PriceOptions(NamedTuple):
    """The options of a request that raise its price. Each stands unless the answer names something else."""

    tiers: list[tuple[str, str]]  # each model with its tier, the request's own first
    region: str | None
    one_hour_cache: bool
    may_search: bool

    @property
    def model(self) -> str:
        return self.tiers[0][0]

    def tier(self, *answered: object, model: object = None) -> str:
        """`model` is the answer's name for one of several models. If it is none of them, any of their tiers stands."""
        if states_a_tier(*answered):
            return tier_of(*answered)
        named = [tier for name, tier in self.tiers if str(model).startswith(name)] if model else [self.tiers[0][1]]
        # A discount counts only if the answer confirms it.
        return tier_of(*(tier for tier in named or (tier for _, tier in self.tiers) if tier not in DISCOUNTED))

    def where(self, answered: object) -> object:
        return self.region if answered in UNSTATED_REGIONS else answered


class AnswerTally(ABC):
    """Gathers an API's events into the one response that `spends_of` reads."""

    marks: ClassVar[tuple[re.Pattern[bytes], ...]] = ()  # an event with none of these is not decoded
    running_count: ClassVar[bytes] = b""  # of the events with this, only the latest matters
    id_key, model_key = "id", "model"

    def __init__(self, answers: int) -> None:
        self.answers = answers
        self.response: dict[str, Any] = {}
        self.is_whole = False  # its counts are the final ones
        self.is_finished = False
        self.error: str | None = None  # with which the provider ended it

    def fail(self, error: object) -> None:
        """Only the error's name is kept, since its message could quote a prompt."""
        names = [str(error.get(key) or "") for key in ("code", "type")] if isinstance(error, dict) else []
        self.is_finished, self.error = True, next(filter(_ERROR_NAME.fullmatch, names), "unnamed")

    @abstractmethod
    def take(self, event: Json) -> None:
        """An event of a stream, or an answer that is not streamed."""

    @abstractmethod
    def assuming(self, asked: PriceOptions) -> Json:
        """The response, with what was asked for wherever it is silent."""

    def close(self) -> None:  # noqa: B027 (most APIs always end an answer with an event)
        """The upstream has sent all that it will."""

    def may_be_dearer(self, asked: PriceOptions) -> bool:
        """Whether its counts leave open how many tokens met a rate that was asked for."""
        return False


class Meter:
    def __init__(self, tally: AnswerTally, asked: PriceOptions, caller: Options) -> None:
        self._tally, self._asked, self._caller = tally, asked, caller
        self._framing: Events | Objects | None = None
        self.output_bytes = 0  # at least those that the model wrote and sent
        self._overflowed = self._missed = False
        self.ran_out_of_tokens = self.ran_out_of_uses = False  # as the answer says

    @property
    def is_finished(self) -> bool:
        """The answer has ended as its API ends one, which may be with an error."""
        return self._tally.is_finished

    @property
    def has_failed(self) -> bool:
        """The provider ended it with an error, so the model has stopped."""
        return self._tally.error is not None

    @property
    def has_final_counts(self) -> bool:
        return self._tally.is_whole and self.is_finished and not self._missed and "unknown_cost" not in self._read()[0]

    @property
    def fault(self) -> str:
        """Why its cost is unknown, if it is."""
        if self.has_final_counts:
            return "the answer does not say how many of its cache writes were for an hour"
        if self.has_failed:
            return f"the provider ended the answer with an error, {self._tally.error}"
        return "the answer has no usage that can be read" if self.is_finished else "the answer stopped before its end"

    def feed(self, chunk: bytes) -> None:
        if self._overflowed:
            return
        if self._framing is None:
            # The answer tells its own form: an upstream may ignore what was asked for.
            if not (chunk := chunk.lstrip(BOM_UTF8 + b" \t\r\n")):
                return
            tally = self._tally
            self._framing = Objects() if chunk[0] in b"{[" else Events(tally.marks, tally.running_count)
        self.output_bytes += len(_WRAPPING.sub(b"", chunk) if isinstance(self._framing, Events) else chunk)
        for document in self._framing.split(chunk):
            self._take(document.strip())
        if len(self._framing.pending) > LARGEST_EVENT:
            self._framing, self._overflowed, self._missed = None, True, True

    def close(self) -> None:
        """The upstream ended its answer in good order. It may have left out the last blank line, or the last event."""
        if isinstance(self._framing, Events) and not self.is_finished:
            self.feed(b"\n\n")
            if not self._missed:
                self._tally.close()

    def spends(self, provider: str | None = None) -> list[Options]:
        """What to record if the answer ends here. There is always a spend: unknown, unless the counts are final."""
        first, *others = self._read(provider)
        may_be_dearer = "cost" not in first and self._tally.may_be_dearer(self._asked)
        if self._missed or may_be_dearer or not (self._tally.is_whole and self.is_finished):
            if "input_tokens" in first or "cost" in first:
                first.setdefault("at_least", first.pop("cost", 0))
            first["unknown_cost"] = True
        return [first, *others]

    def prompt_tokens(self) -> int | None:
        """Cached or not, if the answer was whole and counted them as one call's."""
        own, *others = self._read()
        if others or self.has_failed or not self.has_final_counts:
            return None
        return Tokens._make(own.get(f"{kind}_tokens", 0) for kind in Tokens._fields).prompt

    def _take(self, document: bytes) -> None:
        self.ran_out_of_tokens |= _CUT_OFF.search(document) is not None
        self.ran_out_of_uses |= b'"max_uses_exceeded"' in document
        try:
            if document == b"[DONE]":
                self._tally.is_finished = True
            elif document and isinstance(event := _decoded(document), dict):
                self._tally.take(event)
        except (ValueError, RecursionError, Unreadable):
            self._missed = True

    def _read(self, provider: str | None = None) -> list[Options]:
        tally = self._tally
        response = dict(tally.assuming(self._asked))
        call_id = name_of(response.get(tally.id_key)) or made_up(uuid4().hex)
        model = name_of(response.get(tally.model_key)) or self._asked.model
        response |= {tally.id_key: call_id, tally.model_key: model}
        spends = spends_of(response, provider)
        for spend in spends:
            spend.pop("at", None)  # the upstream's clock must not choose a cap's period
            spend |= self._caller
        return spends


def _decoded(document: bytes) -> object:
    try:
        return msgspec.json.decode(document)
    except ValueError:  # a model's text can end in half a character, which only the slower decoder takes
        return json.loads(document.decode(errors="replace"))
