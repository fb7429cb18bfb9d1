"""Tokens in the log: the history of access, and an index by which one query finds a token.

The index has a stream for each name, whose last row says whether it holds. No bundle carries it. In a ledger of format
2 it was all there was, so its tokens are adopted into the history before that gets any other event.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from typing import cast

from eventsourcing.persistence import StoredEvent

from ledger.common.errors import Unauthorized
from ledger.rules.access.events import ACCESS, AccessEvent, TokenLabelled, TokensAdopted
from ledger.rules.access.keyring import Keyring, changes
from ledger.rules.access.tokens import LabelUser, Token, maker_of
from ledger.store.batch import Batch
from ledger.store.lines import NO_HASH, Line, Stamp, seal, stated_hash
from ledger.store.log import StoredLog, line_of, text_of
from ledger.store.repository import MOST_KEPT

TOKEN = "token:"
CREATED, REVOKED = "token.created", "token.revoked"


@lru_cache(maxsize=MOST_KEPT)  # each request looks up its token and that token's maker, twice
def _token_in(text: bytes) -> Token:
    return Token.model_validate_json(text)


class _Index(Mapping[str, Token | None]):
    """It reads a row only when asked, so that a damaged one stops nobody else."""

    def __init__(self, rows: Mapping[str, StoredEvent]) -> None:
        self._rows = {stream.removeprefix(TOKEN): row for stream, row in rows.items() if stream.startswith(TOKEN)}

    def __getitem__(self, name: str) -> Token | None:
        row = self._rows[name]
        return _token_in(text_of(row)) if row.topic == CREATED else None

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


class ValidTokens(Keyring):
    """Those of these names that hold now. One query finds them, and the runners' tokens that made them."""

    def __init__(self, log: StoredLog | Batch, names: Iterable[str], now: datetime, also: Iterable[str] = ()) -> None:
        self.rows = log.last_rows({*also, *(TOKEN + each for name in names for each in (name, maker_of(name)))})
        super().__init__(_Index(self.rows), now)


def require_unrevoked(
    log: StoredLog | Batch, now: datetime, *tokens: Token | None, also: Iterable[str] = ()
) -> dict[str, StoredEvent]:
    """A request can be let in, and then wait for its body or the lock while its token ends.

    The same query finds the last rows of the streams in `also`, which are among those returned.
    """
    if not (given := [token for token in tokens if token]):
        return log.last_rows(set(also))
    standing = ValidTokens(log, (token.name for token in given), now, also)
    for token in given:
        if not (found := standing.find(token.name)) or found.hash != token.hash:  # a renewal keeps the hash
            raise Unauthorized(f"the token {token.name!r} has expired or was revoked")
    return standing.rows


def whole_keyring(log: StoredLog, now: datetime) -> Keyring:
    return ValidTokens(log, log.streams(TOKEN), now)


def all_tokens(log: StoredLog, now: datetime) -> list[Token]:
    return whole_keyring(log, now).all()


def label_changes(log: StoredLog) -> list[LabelUser]:
    """Everyone's, oldest first."""
    rows = log.rows_of_type(ACCESS, TokenLabelled.type)
    return [cast(TokenLabelled, line_of(row).record.data).command for row in rows]


def unadopted(log: StoredLog, now: datetime) -> tuple[Token, ...]:
    return () if log.row(ACCESS) else tuple(whole_keyring(log, now).all_unrevoked())


def adopt(log: StoredLog, batch: Batch, stamp: Stamp) -> None:
    """Under the whole store's lock, as are the next two."""
    if tokens := unadopted(log, stamp.at):
        _append(log, batch, TokensAdopted(tokens=tokens), stamp)


def append_to_access(log: StoredLog, batch: Batch, event: AccessEvent, stamp: Stamp) -> None:
    adopt(log, batch, stamp)
    _append(log, batch, event, stamp)


def insert_access(log: StoredLog, batch: Batch, line: Line) -> None:
    """The index comes first. A server marks the newest row, and that must be one which a backup has."""
    for name, token in changes(cast(AccessEvent, line.record.data)).items():
        last = log.select(TOKEN + name, desc=True, limit=1)
        state = token.model_dump_json(exclude_defaults=True).encode() if token else b"{}"
        version = last[0].originator_version + 1 if last else 1
        batch.rows.append(StoredEvent(TOKEN + name, version, CREATED if token else REVOKED, state))
    batch.insert(line)
    batch.flush()


def _append(log: StoredLog, batch: Batch, event: AccessEvent, stamp: Stamp) -> None:
    last = log.row(ACCESS)  # not unsealed: a damaged event must not keep a token from being revoked
    seq, prev = (last.originator_version, stated_hash(text_of(last))) if last else (0, NO_HASH)
    insert_access(log, batch, seal(event, ACCESS, seq + 1, stamp, prev))
