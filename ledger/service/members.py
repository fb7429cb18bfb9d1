"""A member's calls at the gateway: what their headers ask for, and who pays. And the closing of their idle runs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache
from urllib.parse import unquote

from pydantic import Field
from starlette.concurrency import run_in_threadpool

from ledger.common.errors import InvalidInput, RuntabError
from ledger.common.models import Model, Money, Name, validate
from ledger.engine.boundary import Caller, NotNeeded, Request
from ledger.engine.members import IdleRuns
from ledger.gateway.errors import GatewayError
from ledger.gateway.payers import Payer
from ledger.providers.callers import caller_in, project_in
from ledger.rules.access.first_use import Wanted, run_for
from ledger.rules.access.tokens import Token
from ledger.rules.budget.commands import Check, Command, Labels, Start
from ledger.rules.budget.events import PROJECT
from ledger.service.commits import GroupCommitBackend
from ledger.views.allowance import refusal_advice
from ledger.views.answers import Decision, Receipt

RUN_HEADER, COST_HEADER, LABELS_HEADER = "x-runtab-run", "x-runtab-cost", "x-runtab-labels"
SWEEP_SECONDS = 300

logger = logging.getLogger("runtab.service")


class _Headers(Model):
    run: Name | None = Field(default=None, validation_alias=RUN_HEADER)
    cost: Money | None = Field(default=None, validation_alias=COST_HEADER)
    labels: Labels = Field(default={}, validation_alias=LABELS_HEADER)

    def check_input(self) -> None:
        if self.cost is not None and not (self.cost and self.run):
            raise InvalidInput(f"{COST_HEADER} must be more than 0, and is the limit of a job that {RUN_HEADER} names")


def wanted_in(headers: Mapping[str, str]) -> Wanted:
    given: dict[str, object] = {name: _text(headers[name]) for name in (RUN_HEADER, COST_HEADER) if name in headers}
    pairs = [pair.partition("=") for pair in _text(headers.get(LABELS_HEADER, "")).split(",") if pair.strip()]
    labels = {name.strip(): unquote(value) for name, has_value, value in pairs if has_value}
    if len(labels) < len(pairs):
        raise InvalidInput(f"{LABELS_HEADER} is NAME=VALUE,NAME=VALUE, each name once; write a value's comma as %2C")
    asked = validate(_Headers, given | {LABELS_HEADER: labels})
    return Wanted(asked.run, caller_in(headers).get("session"), asked.cost, asked.labels)


def payer_for(backend: GroupCommitBackend, token: Token, wanted: Wanted, gateway: Caller, site: str) -> Payer:
    """A new run starts with its first command, so a request that is free or malformed starts none."""
    now = backend.now()
    found = run_for(token, wanted, now, backend.trees.find_tree)

    def note_project(body: bytes) -> None:
        nonlocal found
        if isinstance(found, Start) and wanted.session and (project := project_in(body)):
            found = found.model_copy(update={"label": {PROJECT: project} | found.label})

    @cache
    def start_if_new() -> None:
        if isinstance(found, Start):
            (started,) = backend.submit([Request(found, Caller(token.name, "", token), if_needed=True)])
            if isinstance(started, RuntabError) and not isinstance(started, NotNeeded):
                raise started
            if run_for(token, wanted, now, backend.trees.find_tree) != found.run:
                raise GatewayError(503, "another call has just started this run with other labels", may_retry=True)

    def submit(commands: Sequence[Command]) -> list[Receipt | RuntabError]:
        start_if_new()
        return backend.submit([Request(command, gateway) for command in commands], small=True)

    def advice(check: Check, refusal: Decision) -> str:
        return refusal_advice(
            refusal, check.least_cost, token.user, site, is_session=bool(wanted.session and not wanted.job)
        )

    run = found.run if isinstance(found, Start) else found
    return Payer(run, "work", None, submit, goes_by_headers=True, on_request=note_project, advice=advice)


@asynccontextmanager
async def closing_idle_runs(backend: GroupCommitBackend) -> AsyncIterator[None]:
    idle, stopping = IdleRuns(backend.log, backend.trees, backend.now), asyncio.Event()

    async def sweep() -> None:
        while not stopping.is_set():
            try:
                await run_in_threadpool(idle.close)
            except RuntabError as error:
                logger.warning("Idle runs stay open for now: %s", error)
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), SWEEP_SECONDS)

    sweeping = asyncio.create_task(sweep())
    try:
        yield
    finally:
        stopping.set()
        await sweeping


def _text(header: str) -> str:
    """Starlette reads a header as Latin-1. Some clients mean that, and most mean UTF-8."""
    try:
        return header.encode("latin-1").decode()
    except UnicodeError:
        return header
