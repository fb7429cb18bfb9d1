"""The ledger behind the service. Trees are folded here, from its events, so `replay` trusts nothing else."""

import json
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, TypeVar, cast
from uuid import uuid4

import msgspec

from ledger.client.connection import Connection
from ledger.common.errors import RuntabError, TooLarge
from ledger.engine import wire
from ledger.engine.boundary import Caller, Overtaken, Query, Request
from ledger.engine.requests import ANSWERS, AnyRequest, line_for
from ledger.rules.access.tokens import CreateToken, RenewToken, RevokeToken
from ledger.rules.budget.commands import Asked
from ledger.store.log import PAGE, Log, Notification, StoredEvent
from ledger.store.repository import Repository
from ledger.system.cache import file_name
from ledger.system.environment import cache_folder
from ledger.views.answers import Receipt, View

R = TypeVar("R", bound=AnyRequest)


def side_folder(url: str, token: str) -> Path:
    """One for each token, since they see different parts of the log."""
    return cache_folder() / "stores" / file_name(f"{url} {token}")


class RemoteLog(Log):
    def __init__(self, connection: Connection, token: str) -> None:
        self._connection, self.name = connection, connection.name
        self._side_folder = side_folder(self.name, token)

    @property
    def side_folder(self) -> Path:
        return self._side_folder

    def select(
        self, stream: str, *, gt: int | None = None, lte: int | None = None, desc: bool = False, limit: int = PAGE
    ) -> Sequence[StoredEvent]:
        body = self._connection.get("/v1/log/stream", name=stream, gt=gt, lte=lte, desc=desc or None, limit=limit)
        return wire.rows_in(body)

    def streams(self, prefix: str) -> dict[str, int]:
        return cast(dict[str, int], json.loads(self._connection.get("/v1/log/streams", prefix=prefix)))

    def after(self, position: int, limit: int) -> Sequence[Notification]:
        return wire.rows_in(self._connection.get("/v1/log/after", position=position, limit=limit))

    def last_position(self) -> int:
        return int(self._connection.get("/v1/log/position"))


class RemoteBackend:
    def __init__(self, url: str, token: str | None, timeout: float, inside_agent: bool) -> None:
        token = (token or "").strip()
        self._connection = Connection(url, token, timeout, {wire.INSIDE_AGENT_HEADER: "1"} if inside_agent else {})
        self.address, self.log = self._connection.name, RemoteLog(self._connection, token)
        self.trees, self.warning = Repository(self.log), self._connection.warning

    def submit(self, requests: Sequence[Request]) -> list[Receipt | RuntabError]:
        submitted = [
            wire.Submitted(msgspec.Raw(line_for(_keyed(command))), files, who.host, head)
            for command, who, files, head in requests
        ]
        if len(submission := wire.encode(submitted)) > wire.LARGEST_SUBMISSION:
            raise TooLarge(f"the service takes at most {wire.LARGEST_SUBMISSION // 1024**2} MiB of new calls at once")
        body = self._connection.send("/v1/submit", submission, writes=True)
        answered = list(zip(requests, msgspec.json.decode(body, type=list[wire.Result]), strict=True))
        for request, sent in answered:
            if request.head and sent.head:
                request.head.seq, request.head.hash = sent.head.seq, sent.head.hash
        results = [
            cast(Receipt, _answer(request.command, bytes(result.answer)))
            if result.status == 200
            else wire.error_of(result.status, json.loads(bytes(result.answer))["error"])
            for request, result in answered
        ]
        for request, result in zip(requests, results, strict=True):
            if isinstance(result, Overtaken):  # the next try must know of the transcripts that this one missed
                self.trees.tree_of(request.command.run)
        return results

    def ask(self, query: Query, who: Caller) -> View:
        writes = isinstance(query, Asked | CreateToken | RenewToken | RevokeToken)
        return _answer(query, self._connection.send("/v1/commands", line_for(_keyed(query)), writes=writes))

    def load(self, bundle: BinaryIO, who: Caller) -> tuple[int, int]:
        from ledger.audit.bundle import copy_to_send

        with TemporaryFile() as copy:  # a pipe could not be sent again
            copy_to_send(bundle, cast(BinaryIO, copy))
            answer = json.loads(self._connection.send("/v1/import", cast(BinaryIO, copy), writes=True))
        return answer["trees"], answer["added"]

    def now(self) -> datetime:
        return self._connection.now()

    def close(self) -> None:
        self._connection.close()


def _keyed(request: R) -> R:
    """Under a key, a request can be sent again whenever its answer is lost."""
    needs_one = isinstance(request, Asked) and not request.key
    return cast(R, request.model_copy(update={"key": uuid4().hex})) if needs_one else request


def _answer(request: AnyRequest, text: bytes) -> View:
    answer = ANSWERS[request.op].model_validate_json(text)
    retried_by_us = isinstance(request, Asked) and not request.key and answer["repeat"]
    return answer.model_copy(update={"repeat": False}) if retried_by_us else answer
