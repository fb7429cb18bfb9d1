"""The gateway of `exec`: on a loopback port, in a thread, behind a secret, for as long as one command runs.

The command is pointed at it, and refused if it would go around.
"""

import asyncio
import os
import secrets
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

import uvicorn
from starlette.datastructures import MutableHeaders
from starlette.types import Receive, Scope, Send

from ledger.agents.command import AgentCommand
from ledger.agents.gateway import LOOPBACK, NO_PROXY, GatewayAccess, without_proxy
from ledger.client.client import Client
from ledger.common.errors import InvalidInput, RuntabError, Unauthorized
from ledger.config.settings import load_settings
from ledger.config.upstreams import SECRET_VARIABLE, Upstreams
from ledger.gateway.app import Gateway
from ledger.gateway.forwarding import TOKEN_HEADER
from ledger.gateway.payers import Payer
from ledger.runners.exec.clouds import clouds_of, require_served, without_credentials
from ledger.runners.exec.credentials import has_a_key_or_sign_in
from ledger.runners.exec.gateway_calls import Calls
from ledger.runners.exec.gateway_notes import Ask, GatewayNotes
from ledger.runners.exec.service_gateway import is_connected_to
from ledger.runners.hook.notes import wants_notes

RENEWAL_SECONDS = 10  # of the lease, while the last calls end


class Loopback:
    def __init__(self, client: Client, agent: AgentCommand) -> None:
        """Refuses a command that cannot be put behind the gateway, before anything is recorded."""
        self.project, self.settings = client.project, load_settings(client.project, only="gateway").gateway
        found = Upstreams.found_in(agent.environment, self.settings)
        found = Upstreams(found | dict(clouds_of(agent, self.settings)))
        self.upstreams = found if is_connected_to(client, agent) else upstreams_for(agent, found)
        self.was_the_only_way = False  # for the latest command to pay for a call

    @contextmanager
    def serving(
        self, agent: AgentCommand, environment: Mapping[str, str], calls: Calls, renew: Callable[[], object], ask: Ask
    ) -> Iterator[tuple[list[str], dict[str, str]]]:
        """Gives the command and its environment. If the block ends well, its last calls are read to their end."""
        with TemporaryDirectory(prefix="runtab-") as folder, socket.create_server((LOOPBACK, 0)) as listener:
            origin, secret = f"http://{LOOPBACK}:{listener.getsockname()[1]}", secrets.token_hex(16)
            upstreams = upstreams_for(agent, self.upstreams)  # its settings may have changed since the last launch
            argv, variables = _pointed(agent, upstreams, environment, origin, secret, Path(folder))
            self.was_the_only_way, notes = _is_the_only_way(agent, upstreams, variables), None
            if agent.note_format and wants_notes(self.project):
                # While a refused call waits, an allowed check would start the run's clock again.
                notes = GatewayNotes(agent.note_format, lambda *who: None if calls.parked else ask(*who))
            server = _Server(self, secret, calls.payer(), notes)
            Thread(target=server.run, args=(listener,), daemon=True).start()
            try:
                yield argv, variables
                calls.wait_no_more()
                server.draining.set()
                if wait([server.ended], 2).not_done and calls.in_flight:
                    print("runtab: waiting for the last calls to end, to record their cost", file=sys.stderr)
                while wait([server.ended], RENEWAL_SECONDS).not_done:
                    renew()
            finally:
                calls.wait_no_more()
                server.stop()


class _Server:
    def __init__(self, loopback: Loopback, secret: str, payer: Payer, notes: GatewayNotes | None) -> None:
        self._notes = notes
        self._secret, self._payer = secret, payer
        self._gateway = Gateway(loopback.upstreams, loopback.settings.shorten, loopback.project, self._find_payer)
        self.draining, self._stopping, self.ended = Event(), Event(), Future[None]()

    def run(self, listener: socket.socket) -> None:
        try:
            self.ended.set_result(asyncio.run(self._serve(listener)))
        except BaseException as error:
            listener.close()  # so that the command fails, and does not hang
            self.ended.set_exception(error)

    def stop(self) -> None:
        """A call that is still in flight becomes an unknown cost."""
        self._stopping.set()
        self.draining.set()
        self.ended.result()

    async def _serve(self, listener: socket.socket) -> None:
        config = uvicorn.Config(
            self._app,
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,  # standard error is the command's
            log_level="critical",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=600,  # longer than clients keep a connection, so that none is closed under a call
        )
        server = uvicorn.Server(config)
        await self._gateway.start()
        serving = asyncio.create_task(server.serve([listener]))
        await asyncio.to_thread(self.draining.wait)
        server.should_exit = server.force_exit = True  # it takes no new connection
        await serving
        drained = asyncio.create_task(self._gateway.drain())
        while not drained.done() and not self._stopping.is_set():
            await asyncio.wait([drained], timeout=0.1)
        await self._gateway.close()

    async def _app(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A base URL is all that some clients can be given, so the secret may be the first part of the path."""
        headers, (first, _, rest) = MutableHeaders(scope=scope), scope["path"][1:].partition("/")
        if self._is_secret(first):
            scope["path"], headers[TOKEN_HEADER] = f"/{rest}", first
        if self._notes and self._is_secret(headers.get(TOKEN_HEADER, "")):
            receive = await self._notes.added(scope, receive)
        await self._gateway(scope, receive, send)

    def _find_payer(self, token: str, _: Mapping[str, str]) -> Payer:
        if not self._is_secret(token):
            raise Unauthorized("this gateway is for one command of `runtab exec`; use the base URL that it was given")
        return self._payer

    def _is_secret(self, text: str) -> bool:
        return secrets.compare_digest(text.encode(errors="replace"), self._secret.encode())


def upstreams_for(agent: AgentCommand, upstreams: Upstreams) -> Upstreams:
    """Where its calls go. Refuses a command that would go around the gateway."""
    if os.environ.get(SECRET_VARIABLE):
        raise InvalidInput("this is already behind a gateway, and a second would count each call again; drop --gateway")
    for word in agent.wrapper_words:
        if (name := word.partition("=")[0]) in (*upstreams.variables, *NO_PROXY):
            raise InvalidInput(f"with --gateway, set {name} before `runtab exec`, not inside the command")
    require_served(agent, upstreams)
    if upstream := upstreams.get(agent.api_in_use()):
        agent.check_upstream(upstream)
        if not upstream.key and agent.has_a_subscription():
            return upstreams.with_subscription(agent.api)
    return upstreams


def _pointed(
    agent: AgentCommand, upstreams: Upstreams, environment: Mapping[str, str], origin: str, secret: str, folder: Path
) -> tuple[list[str], dict[str, str]]:
    """The command and its environment."""
    usual = upstreams.stand_ins(f"{origin}/{secret}", environment) | {SECRET_VARIABLE: secret}
    gateway = GatewayAccess(origin, usual, SECRET_VARIABLE, TOKEN_HEADER, folder)
    argv, own = agent.behind(gateway, upstreams[agent.api_in_use()]) if agent.api else (agent.argv, {})
    kept = upstreams.without_keys(environment) | without_credentials(agent, upstreams, environment)
    return argv, kept | usual | own | without_proxy(environment)


def _is_the_only_way(agent: AgentCommand, upstreams: Upstreams, environment: Mapping[str, str]) -> bool:
    """Whether the gateway has the key that the pointed command would have used, and the command has no other."""
    if any(each.account for each in upstreams.values()):  # a cloud may know the machine itself
        return False
    keeps_its_key = any(upstream.key for name, upstream in upstreams.items() if agent.api in (name, ""))
    given = dict(environment) | dict(word.split("=", 1) for word in agent.wrapper_words if "=" in word)
    try:
        return keeps_its_key and not has_a_key_or_sign_in(given)
    except (OSError, RuntabError):  # it may have
        return False
