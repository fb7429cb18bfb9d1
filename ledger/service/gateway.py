"""The gateway in the service. The API key is an agent's or a member's token. Only this process has the real keys."""

import logging
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from http import HTTPMethod

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ledger.common.errors import Forbidden, InvalidInput, Refused, RuntabError, Unauthorized
from ledger.config.settings import load_settings
from ledger.config.upstreams import Upstreams
from ledger.engine import boundary
from ledger.gateway.app import Gateway
from ledger.gateway.errors import error_response
from ledger.gateway.forwarding import token_in
from ledger.gateway.payers import Payer
from ledger.providers.account import NoCredentials
from ledger.rules.access.roles import may
from ledger.rules.access.tokens import Token
from ledger.rules.budget.commands import Command
from ledger.service.members import COST_HEADER, RUN_HEADER, closing_idle_runs, payer_for, wanted_in
from ledger.service.service import Service
from ledger.views.answers import Receipt

DRAIN_SECONDS = 300  # a call that is cut is paid for all the same, and its cost is then unknown

logger = logging.getLogger("runtab.service")


class _OnBehalf(boundary.Caller):
    """The service itself, writing under an agent's name. It has no token, so none can end before a call is settled."""

    @property
    def writer(self) -> str:
        return self.user

    @property
    def role(self) -> str:
        return "agent"


class MountedGateway:
    def __init__(self, service: Service) -> None:
        whole = load_settings(service.project)
        settings, self._site = whole.gateway, whole.public_url
        self._service, self._all = service, Upstreams.as_set(os.environ, settings)
        self.upstreams = {name: each for name, each in self._all.items() if each.is_ready}
        self._gateway = Gateway(self.upstreams, settings.shorten, service.project, self._find_payer)
        self.routes = [
            Route(f"/{name}/{{path:path}}", self._gateway)
            if name in self.upstreams
            else Route(f"/{name}/{{path:path}}", self._refuse_keyless, methods=list(HTTPMethod))
            for name in self._all
        ]

    @asynccontextmanager
    async def lifespan(self, app: Starlette) -> AsyncIterator[None]:
        await self._gateway.start()
        if self.upstreams:
            logger.info("The gateway serves %s", ", ".join(self.upstreams))
        for name, each in self.upstreams.items():
            try:
                each.require_library()
            except NoCredentials as error:
                logger.warning("Calls to %s will fail: %s", name, error)
        async with closing_idle_runs(self._service.backend):
            yield
        await self._gateway.drain(DRAIN_SECONDS)  # the calls whose clients have left
        await self._gateway.close()

    def _refuse_keyless(self, request: Request) -> Response:
        upstream = self._all[name := request.scope["path"].split("/")[1]]
        try:
            self._token(token_in(request.headers, request.scope["query_string"].decode("latin-1")))
            if upstream.api.cloud and not upstream.is_chosen:
                raise Forbidden(f"the service is not set up for {name}; give gateway.{name}.url in its settings")
            raise Forbidden(f"the service has no key for {name}; start it with {upstream.key_variable} set")
        except RuntabError as error:
            return error_response(upstream.api, error)

    def _token(self, secret: str) -> Token:
        token = self._service.authenticate(secret, "").token if secret else None
        if token is None or not may(token, "gateway", own=True):
            raise Unauthorized("the API key must be a member's or an agent's token, as made by `runtab token create`")
        return token

    def _find_payer(self, secret: str, headers: Mapping[str, str]) -> Payer:
        token, backend = self._token(secret), self._service.backend
        if token.role == "member":
            # Under the member's own name, the member could free the gateway's holds.
            gateway, site = _OnBehalf(f"{token.name}/gateway", ""), self._site or headers.get("host", "its page")
            return payer_for(backend, token, wanted_in(headers), gateway, site)
        if headers.get(RUN_HEADER, token.run) != token.run or COST_HEADER in headers:
            raise InvalidInput(
                f"an agent's token pays from its own run; {RUN_HEADER} and {COST_HEADER} need a member's"
            )
        run, who = token.run or "", _OnBehalf(token.name, "")
        backend.require(boundary.Caller(token.name, "", token), "gateway", run)
        self._require_open(run)

        def submit(commands: Sequence[Command]) -> list[Receipt | RuntabError]:
            return backend.submit([boundary.Request(command, who) for command in commands], small=True)

        return Payer(run, token.stage or "work", None, submit)

    def _require_open(self, run: str) -> None:
        """So that a closed run's requests are not even parsed. While the run is open, this costs no query."""
        trees = self._service.backend.trees
        last_seen = trees.recent(trees.root_of(run) or run).tree
        if last_seen and last_seen.phase == "closed" and trees.tree_of(run).phase == "closed":
            raise Refused(f"the run is closed (run {run!r})")
