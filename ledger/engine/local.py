"""The ledger in this process."""

from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import localcontext
from pathlib import Path
from typing import BinaryIO

from ledger.common.errors import RuntabError
from ledger.common.money import EXACT
from ledger.engine.boundary import Caller, Request
from ledger.engine.committer import Committer
from ledger.engine.queries import Queries
from ledger.rules.access.roles import require
from ledger.store.log import StoredLog
from ledger.store.repository import Repository
from ledger.store.tokens import require_unrevoked
from ledger.views.answers import Receipt


class LocalBackend(Queries):
    def __init__(self, log: StoredLog, project: Path, clock: Callable[[], datetime]) -> None:
        super().__init__(log, Repository(log), project, clock)
        self.address = log.database.address
        self.committer = Committer(log, self.trees, project, self.now)

    def submit(self, requests: Sequence[Request]) -> list[Receipt | RuntabError]:
        return self.committer.commit(self.committer.gather(requests))

    def load(self, bundle: BinaryIO, who: Caller) -> tuple[int, int]:
        from ledger.engine.bundles import import_bundle

        require(who.token, "import")
        require_unrevoked(self.log, self.now(), who.token)
        with localcontext(EXACT):
            return import_bundle(self.log, bundle, who.writer, self.now)

    def close(self) -> None:
        self.log.database.close()
