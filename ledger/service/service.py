"""The ledger, as the service's routes use it. Every method blocks, so routes call them in a thread."""

from datetime import UTC, datetime
from pathlib import Path

from ledger.common.errors import InvalidInput, Unauthorized
from ledger.engine.boundary import Caller
from ledger.engine.client import TIMEOUT
from ledger.engine.local import LocalBackend
from ledger.engine.requests import AnyRequest, answer_request
from ledger.engine.tokens import token_for
from ledger.service.visible import VisibleLog
from ledger.service.visits import Visit, visit
from ledger.store.batch import writing
from ledger.store.log import Log
from ledger.system.environment import seconds_from, store_address
from ledger.views.answers import View


class Service:
    def __init__(self, store: str | None, project: Path) -> None:
        self.project = project
        address, timeout = store_address(store, project), seconds_from("RUNTAB_TIMEOUT", TIMEOUT)
        if address.lower().startswith(("http://", "https://")):
            raise InvalidInput("the store is itself a service; give --store the file or postgresql:// URL to serve")
        self.backend = LocalBackend(address, project, timeout, lambda: datetime.now(UTC))
        with writing(self.backend.log, self.backend.trees, create=True):  # makes the ledger, if it is new
            pass

    def authenticate(self, secret: str, address: str) -> Caller:
        if not secret:
            raise Unauthorized("send a token, as `Authorization: Bearer TOKEN`")
        this = visit.get(Visit())
        try:
            token = token_for(self.backend.log, secret, self.backend.now())
        except Unauthorized:
            this.failed = True
            raise
        this.token = token.name
        return Caller(token.name, address, token)

    def ask(self, request: AnyRequest, who: Caller) -> View:
        return answer_request(self.backend, request, who)

    def log_for(self, who: Caller) -> Log:
        return VisibleLog(self.backend.trees, who.token) if who.token else self.backend.log
