"""The ledger, as the service's routes use it. A method that is not async blocks, so routes call it in a thread."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from ledger.client.client import TIMEOUT
from ledger.common.errors import Behind, InvalidInput, StoreError, Unauthorized
from ledger.engine.boundary import Caller, Request
from ledger.engine.requests import AnyRequest, answer_request
from ledger.engine.tokens import adopt_tokens, token_for, tokens_for
from ledger.rules.access.tokens import Token
from ledger.service.access_log import LogEntry, log_entry
from ledger.service.commits import GroupCommitBackend, Results
from ledger.service.groups import GroupQueue
from ledger.service.readers import Readers
from ledger.store.opening import open_database
from ledger.store.watched import WatchedLog
from ledger.system.environment import seconds_from, store_address
from ledger.views.answers import View


class Service:
    def __init__(self, store: str | None, project: Path) -> None:
        self.project = project
        address, timeout = store_address(store, project, to_serve=True), seconds_from("RUNTAB_TIMEOUT", TIMEOUT)
        if address.lower().startswith(("http://", "https://")):
            raise InvalidInput("the store is itself a service; give --store the file or postgresql:// URL to serve")
        self.log = WatchedLog(open_database(address, timeout))
        self.backend = GroupCommitBackend(self.log, project, lambda: datetime.now(UTC))
        self.log.on_restore = self.backend.trees.forget
        with self.log.write_lock(create=True):  # makes the ledger if it is new, and migrates it if it is old
            pass
        with suppress(Behind):  # the log has said what to do
            adopt_tokens(self.log, "the service", self.backend.now())
        self._tokens = GroupQueue(self._find_tokens)
        self._probes = GroupQueue(self._probe)
        self.readers = Readers(self.log)

    def authenticate(self, secret: str, address: str) -> Caller:
        with signing_in(secret):
            return _signed_in(token_for(tokens_for(self.backend.log, [secret], self.backend.now()), secret), address)

    async def admit(self, secret: str, address: str) -> Caller:
        """As `authenticate`. A lookup is shared only by requests that came before it, so none misses a revocation."""
        with signing_in(secret):
            return _signed_in(await self._tokens(secret), address)

    async def require_health(self) -> None:
        """Probes share a query and a thread of their own, so they are answered in time while all else hangs."""
        try:
            await asyncio.wait_for(self._probes(None), timeout := self.log.database.timeout)
        except TimeoutError:
            raise StoreError(f"{self.log.name} did not answer for over {timeout:g} s") from None

    async def submit(self, requests: Sequence[Request]) -> Results:
        """For a few small commands, which share a commit with those of other clients."""
        return await self.backend.submit_small(requests)

    def ask(self, request: AnyRequest, who: Caller) -> View:
        return answer_request(self.backend, request, who)

    def _probe(self, probes: Sequence[None]) -> Sequence[None]:
        self.log.database.require_writable()
        return probes

    def _find_tokens(self, secrets: Sequence[str]) -> list[Token | Exception]:
        found: dict[str, Token | Exception] = {}
        tokens = tokens_for(self.backend.log, secrets, self.backend.now())
        for secret in set(secrets):
            try:
                found[secret] = token_for(tokens, secret)
            except (Unauthorized, ValueError) as error:  # the latter if its row is damaged
                found[secret] = error
        return [found[secret] for secret in secrets]


@contextmanager
def signing_in(secret: str) -> Iterator[None]:
    if not secret:
        raise Unauthorized("send a token, as `Authorization: Bearer TOKEN`")
    try:
        yield
    except Unauthorized:
        log_entry.get(LogEntry()).failed = True
        raise


def _signed_in(token: Token, address: str) -> Caller:
    log_entry.get(LogEntry()).token = token.name
    return Caller(token.name, address, token)
