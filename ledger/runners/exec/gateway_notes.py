"""Notes that the gateway of `exec` adds to the requests of an agent that has no hook.

Such a client runs no hook that its user has not trusted or installed, and runtab leaves that choice alone. The client
never learns of a note, so each is put back in the same place in every later request, which keeps the prompt cache.
"""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from uuid import uuid4

import msgspec
from starlette.datastructures import MutableHeaders
from starlette.types import Message, Receive, Scope

from ledger.agents.gateway import NoteFormat
from ledger.common.errors import RuntabError
from ledger.gateway.encodings import LARGEST_BODY

Ask = Callable[[str, str | None], str | None]  # the note for a listener and its subagent; it may block


class GatewayNotes:
    """For one command. A conversation that is compacted loses its notes, and so is told again where things stand."""

    def __init__(self, note_format: NoteFormat, ask: Ask) -> None:
        self._format, self._ask, self._session = note_format, ask, uuid4().hex
        self._notes: dict[bytes, str] = {}  # by the digest of all that comes before
        self._main: set[object] = set()  # the signs of the agent that asked first
        self._last_told: dict[str | None, bytes] = {}  # by subagent, the place of its latest note
        self._losses: Counter[str | None] = Counter()

    async def added(self, scope: Scope, receive: Receive) -> Receive:
        """The request with its notes. One that cannot be read passes as it is, for the gateway to judge."""
        headers = MutableHeaders(scope=scope)
        if not self._format.path.fullmatch(scope["path"]) or "content-encoding" in headers:
            return receive
        messages, size = [await receive()], 0
        while messages[-1].get("more_body") and (size := size + len(messages[-1]["body"])) <= LARGEST_BODY:
            messages.append(await receive())
        if messages[-1]["type"] == "http.request" and not messages[-1].get("more_body"):
            with suppress(msgspec.MsgspecError, LookupError, RecursionError):
                body = b"".join(message.get("body", b"") for message in messages)
                body = await asyncio.to_thread(self._with_notes, body, headers.get(self._format.thread_header))
                messages, headers["content-length"] = [{"type": "http.request", "body": body}], str(len(body))

        async def again() -> Message:
            return messages.pop(0) if messages else await receive()

        return again

    def _with_notes(self, body: bytes, thread: str | None) -> bytes:
        request = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        items = msgspec.json.decode(request[self._format.conversation], type=list[msgspec.Raw])
        digest, places = hashlib.sha256((thread or "").encode()), []
        for item in items:
            digest.update(item)
            places.append(digest.digest())
        if places[-1] not in self._notes:  # or else it is a retry
            self._listen(self._subagent(thread, bytes(request.get(self._format.instructions, b"")), places[0]), places)
        if not any(place in self._notes for place in places):
            return body
        noted: list[object] = []
        for item, place in zip(items, places, strict=True):
            noted += [item, self._format.turn(self._notes[place])] if place in self._notes else [item]
        return msgspec.json.encode(request | {self._format.conversation: noted})

    def _subagent(self, thread: str | None, instructions: bytes, opening: bytes) -> str | None:
        """With no thread to go by: the main agent's instructions or first turn may change, but not both at once."""
        signs = {thread} if thread else {instructions, opening}
        if self._main and not self._main & signs:
            return hashlib.sha256(thread.encode() if thread else opening).hexdigest()[:16]
        self._main |= signs
        return None

    def _listen(self, subagent: str | None, places: list[bytes]) -> None:
        if subagent in self._last_told and self._last_told[subagent] not in places:
            del self._last_told[subagent]
            self._losses[subagent] += 1  # under a new name, it is told again
        listener = f"{self._session}-{self._losses[None]}"
        with suppress(RuntabError):  # the gateway's own check will fail too, and say why
            if text := self._ask(listener, subagent and f"{subagent}-{self._losses[subagent]}"):
                self._notes[places[-1]], self._last_told[subagent] = text, places[-1]
