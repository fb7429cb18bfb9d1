"""Read an answer's usage as it passes. An answer that cannot be read is an unknown cost, and never an error."""

import json
import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from typing import Any, ClassVar
from uuid import uuid4

import msgspec

from ledger.gateway.apis.asked import Asked
from ledger.gateway.apis.framing import Events, Objects
from ledger.responses import spends_of
from ledger.responses.usage import Json, Options, Unreadable, name_of

LARGEST_EVENT = 64 * 2**20  # also of an answer that is not streamed


class Tally(ABC):
    """Gathers an API's events into the one response that `spends_of` reads."""

    marks: ClassVar[tuple[re.Pattern[bytes], ...]] = ()  # an event with none of these is not decoded
    running_count: ClassVar[bytes] = b""  # of the events with this, only the latest matters
    id_key, model_key = "id", "model"

    def __init__(self, answers: int) -> None:
        self.answers = answers
        self.response: dict[str, Any] = {}
        self.is_whole = False  # its counts are the final ones
        self.is_finished = False

    @abstractmethod
    def take(self, event: Json) -> None:
        """An event of a stream, or an answer that is not streamed."""

    @abstractmethod
    def assuming(self, asked: Asked) -> Json:
        """The response, with what was asked for wherever it is silent."""

    def may_be_dearer(self, asked: Asked) -> bool:
        """Whether its counts leave open how many tokens met a rate that was asked for."""
        return False


class Meter:
    def __init__(self, tally: Tally, asked: Asked, session: str | None) -> None:
        self._tally, self._asked, self._session = tally, asked, session
        self._framing: Events | Objects | None = None
        self._call_id: str | None = None
        self._overflowed = self._missed = False

    @property
    def is_finished(self) -> bool:
        """The answer has ended as its API ends one, which may be with an error."""
        return self._tally.is_finished

    def feed(self, chunk: bytes) -> None:
        if self._overflowed:
            return
        if self._framing is None:
            # The answer tells its own form: an upstream may ignore what was asked for.
            if not (chunk := chunk.lstrip(BOM_UTF8 + b" \t\r\n")):
                return
            tally = self._tally
            self._framing = Objects() if chunk[0] in b"{[" else Events(tally.marks, tally.running_count)
        for document in self._framing.split(chunk):
            self._take(document.strip())
        if len(self._framing.pending) > LARGEST_EVENT:
            self._framing, self._overflowed, self._missed = None, True, True

    def spends(self) -> list[Options]:
        """What to record if the answer ends here. There is always a spend: unknown, unless the counts are final."""
        first, *others = self._read()
        if self._missed or self._tally.may_be_dearer(self._asked) or not (self._tally.is_whole and self.is_finished):
            first |= {"unknown_cost": True} | ({"at_least": 0} if "input_tokens" in first else {})
        return [first, *others]

    def so_far(self) -> list[Options]:
        """The counts that have been seen while the answer goes on. Perhaps none."""
        counted = (spend for spend in self._read() if spend.get("input_tokens") is not None)
        return [{name: spend[name] for name in spend.keys() - {"unknown_cost", "at_least"}} for spend in counted]

    def _take(self, document: bytes) -> None:
        try:
            if document == b"[DONE]":
                self._tally.is_finished = True
            elif document and isinstance(event := _decoded(document), dict):
                self._tally.take(event)
        except (ValueError, RecursionError, Unreadable):
            self._missed = True

    def _read(self) -> list[Options]:
        tally = self._tally
        response = dict(tally.assuming(self._asked))
        call_id = self._call_id or name_of(response.get(tally.id_key)) or f"gateway-{uuid4().hex}"
        model = name_of(response.get(tally.model_key)) or self._asked.model
        response |= {tally.id_key: call_id, tally.model_key: model}
        spends = spends_of(response)
        if "input_tokens" in spends[0]:  # counts may be recorded under this id, so later ones must merge with them
            self._call_id = call_id
        for spend in spends:
            spend.pop("at", None)  # the upstream's clock must not choose a cap's period
            if self._session:
                spend["session"] = self._session
        return spends


def _decoded(document: bytes) -> object:
    try:
        return msgspec.json.decode(document)
    except ValueError:  # a model's text can end in half a character, which only the slower decoder takes
        return json.loads(document.decode(errors="replace"))
