"""The ledger behind the service. Only replay, export and reports fetch its events."""

import json
import os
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
from ledger.engine.boundary import Caller, Observation, Query, Request, Traces
from ledger.engine.requests import ANSWERS, AnyRequest, is_safe_to_repeat, line_for
from ledger.rules.access.tokens import RevokeToken, TokenCommand
from ledger.rules.budget.commands import Asked, Check, Reprice, StatusQuery
from ledger.rules.caps.commands import SetCap
from ledger.store.log import PAGE, Log, Notification, StoredEvent
from ledger.system.cache import file_name
from ledger.system.environment import IDENTITY_URL, cache_folder
from ledger.views.activity import Activity
from ledger.views.answers import Receipt, View
from ledger.views.summary import Summary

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
        body = self._connection.get("/v2/log/stream", name=stream, gt=gt, lte=lte, desc=desc or None, limit=limit)
        return wire.rows_in(body)

    def streams(self, prefix: str) -> dict[str, int]:
        return cast(dict[str, int], json.loads(self._connection.get("/v2/log/streams", prefix=prefix)))

    def after(self, position: int, limit: int) -> Sequence[Notification]:
        return wire.rows_in(self._connection.get("/v2/log/after", position=position, limit=limit))

    def last_position(self) -> int:
        return int(self._connection.get("/v2/log/position"))


class RemoteBackend:
    def __init__(self, url: str, token: str | None, timeout: float, inside_agent: bool) -> None:
        token = (token or "").strip()
        self._connection = Connection(url, token, timeout, {wire.INSIDE_AGENT_HEADER: "1"} if inside_agent else {})
        if not token and os.environ.get(IDENTITY_URL):
            from ledger.client.ci import JobToken

            self._connection.token = JobToken(self._connection.name, timeout).secret
        self.token = self._connection.token
        self.address, self.log = self._connection.name, RemoteLog(self._connection, self.token())
        self.warning = self._connection.warning

    def submit(self, requests: Sequence[Request]) -> list[Receipt | RuntabError]:
        submitted = list(map(_submitted, requests))
        if len(submission := wire.encode(submitted)) > wire.LARGEST_SUBMISSION:
            raise TooLarge(f"the service takes at most {wire.LARGEST_SUBMISSION // 1024**2} MiB of new calls at once")
        body = self._connection.send("/v2/submit", submission, writes=True)
        answered = list(zip(requests, wire.decode(body, list[wire.Result]), strict=True))
        for request, sent in answered:
            if request.head and sent.head:
                request.head.seq, request.head.hash = sent.head.seq, sent.head.hash
            if (details := request.details) and (told := sent.details):
                details.summary, details.words, details.update = told.summary, told.words, told.update
        return [
            cast(Receipt, _answer(request.command, bytes(result.answer)))
            if result.status == 200
            else wire.error_of(result.status, json.loads(bytes(result.answer))["error"])
            for request, result in answered
        ]

    def ask(self, query: Query, who: Caller) -> View:
        if isinstance(query, Reprice):
            body = self._connection.send(
                "/v1/commands", line_for(query), writes=not query.dry_run, slow=True, once=True
            )
            return _answer(query, body)
        writes, slow = isinstance(query, Asked | TokenCommand), isinstance(query, SetCap | RevokeToken)
        return _answer(query, self._connection.send("/v1/commands", line_for(_keyed(query)), writes=writes, slow=slow))

    def summary(self, run: str, who: Caller, check: Check | None = None) -> Summary:
        asked = check or StatusQuery.model_construct(run=run)
        return wire.decode(self._connection.send("/v2/summary", line_for(asked)), Summary)

    def activity(self, run: str, who: Caller, since: int, runner: str) -> Activity:
        return wire.decode(self._connection.get("/v2/activity", run=run, since=since, runner=runner), Activity)

    def latest(self, who: Caller) -> str | None:
        return cast(str | None, json.loads(self._connection.get("/v2/latest"))["tree"])

    def traces(self, wanted: Traces, who: Caller) -> Traces:
        return wire.decode(self._connection.send("/v2/traces", wire.encode(wanted)), Traces)

    def has_news(self, run: str, look: Observation, who: Caller) -> bool:
        return bool(json.loads(self._connection.send("/v2/news", wire.encode(wire.Offered(run, look))))["has_news"])

    def load(self, bundle: BinaryIO, who: Caller) -> tuple[int, int]:
        from ledger.audit.bundle import copy_to_send

        with TemporaryFile() as copy:  # a pipe could not be sent again
            copy_to_send(bundle, cast(BinaryIO, copy))
            answer = json.loads(self._connection.send("/v1/import", cast(BinaryIO, copy), writes=True, slow=True))
        return answer["trees"], answer["added"]

    def report(self, question: bytes) -> bytes:
        return self._connection.send("/v2/report", question, slow=True)

    def apis(self) -> list[str]:
        return cast(list[str], json.loads(self._connection.get("/v2/apis"))["apis"])

    def now(self) -> datetime:
        return self._connection.now()

    def close(self) -> None:
        self._connection.close()


def _submitted(request: Request) -> wire.Submitted:
    command, who, files, head, if_needed, details = request
    line, wants_summary = msgspec.Raw(line_for(_keyed(command))), bool(details and details.wants_summary)
    return wire.Submitted(line, files, who.host, head, if_needed, wants_summary)


def _keyed(request: R) -> R:
    """Under a key, a request can be sent again whenever its answer is lost."""
    return request if is_safe_to_repeat(request) else cast(R, request.model_copy(update={"key": uuid4().hex}))


def _answer(request: AnyRequest, text: bytes) -> View:
    answer = ANSWERS[request.op].model_validate_json(text)
    retried_by_us = isinstance(request, Asked) and not request.key and answer["repeat"]
    return answer.model_copy(update={"repeat": False}) if retried_by_us else answer
