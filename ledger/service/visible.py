"""The part of the log that one token may read."""

from collections.abc import Sequence
from pathlib import Path

from ledger.common.errors import Damaged, Forbidden, TooNew
from ledger.rules.access.roles import may, owns, require
from ledger.rules.access.tokens import Token
from ledger.store.imports import IMPORT
from ledger.store.log import NOT_TREES, PAGE, RUN, TREE, Log, Notification, StoredEvent
from ledger.store.repository import Repository
from ledger.system.cache import file_name


class VisibleLog(Log):
    """Histories, when they were imported, and the index of runs. The other indexes are never shown."""

    def __init__(self, trees: Repository, token: Token) -> None:
        self._trees, self._log, self._token, self.name = trees, trees.log, token, "the service's ledger"
        self._sees_all = may(token, "read_events")
        self._owned: dict[str, bool] = {}

    @property
    def side_folder(self) -> Path:
        folder = self._log.side_folder / "served"
        return folder if self._sees_all else folder / file_name(self._reader)

    @property
    def _reader(self) -> str:
        """Tokens that have the same one see the same trees."""
        return f"{self._token.role} {self._token.user} {self._token.run}"

    def select(
        self, stream: str, *, gt: int | None = None, lte: int | None = None, desc: bool = False, limit: int = PAGE
    ) -> Sequence[StoredEvent]:
        if not stream.startswith((TREE, RUN)):
            raise Forbidden("no token may read that stream")
        if not self._shows(stream):
            is_absent = self._token.role != "agent" and not self._log.select(stream, limit=1)
            require(self._token, "read_events", own=is_absent)
            return []
        return self._log.select(stream, gt=gt, lte=lte, desc=desc, limit=limit)

    def streams(self, prefix: str) -> dict[str, int]:
        if prefix not in (TREE, RUN):
            raise Forbidden("no token may list those streams")
        return {name: length for name, length in self._log.streams(prefix).items() if self._shows(prefix + name)}

    def after(self, position: int, limit: int) -> Sequence[Notification]:
        shown: list[Notification] = []
        while len(shown) < limit and (rows := self._log.after(position, max(limit, 100))):
            followed = (row for row in rows if str(row.originator_id).startswith((TREE, IMPORT)))
            shown += [row for row in followed if self._shows(str(row.originator_id))]
            position = rows[-1].id
        return shown[:limit]

    def last_position(self) -> int:
        return self._log.last_position()

    def _shows(self, stream: str) -> bool:
        if self._sees_all:
            return True
        if stream not in self._owned:
            try:
                self._owned[stream] = self._owns(stream.partition(":")[2])
            except (Damaged, TooNew):  # whose it is cannot be told
                self._owned[stream] = False
        return self._owned[stream]

    def _owns(self, run: str) -> bool:
        if run == self._token.run:  # which its token proves, with no query
            return True
        root = None if run in NOT_TREES else self._trees.root_of(run)
        tree = self._trees.current(root).tree if root else None
        return tree is not None and owns(self._token, tree)
