"""The caps' accounts, folded from their stream. A reader that is far behind starts at the last carry."""

from decimal import localcontext
from typing import NamedTuple

from ledger.common.money import EXACT
from ledger.rules.caps.accounts import Accounts
from ledger.rules.caps.events import CAPS, CARRY_EVERY
from ledger.rules.caps.rules import evolve_caps
from ledger.store.lines import NO_HASH, Line, stated_hash
from ledger.store.log import TREE, Log, damaged, line_of, text_of


class CapsSnapshot(NamedTuple):
    accounts: Accounts = {}
    seq: int = 0
    hash: str = NO_HASH

    def then(self, line: Line) -> "CapsSnapshot":
        record = line.record
        if record.prev != self.hash:
            raise damaged(CAPS, record.seq, "it does not follow the event before it")
        try:
            return CapsSnapshot(evolve_caps(self.accounts, record.data, record.at), record.seq, line.hash)
        except KeyError as error:
            raise damaged(CAPS, record.seq, f"there is no cap {error}") from None


class CapsRepository:
    def __init__(self, log: Log) -> None:
        self._log, self.kept = log, CapsSnapshot()

    def current(self) -> CapsSnapshot:
        snapshot = self.kept
        rows = self._log.select(TREE + CAPS, gt=max(snapshot.seq - 1, 0), limit=CARRY_EVERY if snapshot.seq else 1)
        if not rows:
            return self._afresh() if snapshot.seq else snapshot
        # The first row shows that the log still has what was folded: the store may have been replaced.
        if len(rows) == CARRY_EVERY or stated_hash(text_of(rows[0])) != snapshot.hash:
            return self._afresh()
        if len(rows) > 1:
            with localcontext(EXACT):
                for row in rows[1:]:
                    snapshot = snapshot.then(line_of(row))
            self.kept = snapshot
        return snapshot

    def _afresh(self) -> CapsSnapshot:
        last, snapshot = self._log.row(CAPS), CapsSnapshot()
        carry = last.originator_version // CARRY_EVERY * CARRY_EVERY if last else 0
        with localcontext(EXACT):
            for line in self._log.lines(CAPS, after=max(carry - 1, 0)):
                snapshot = (snapshot._replace(hash=line.record.prev) if line.record.seq == carry else snapshot).then(
                    line
                )
        self.kept = snapshot
        return snapshot
