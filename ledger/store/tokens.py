"""Each token's name has a stream, whose last row says whether it holds. No bundle carries these."""

from collections.abc import Iterable
from datetime import datetime

from eventsourcing.persistence import StoredEvent

from ledger.common.errors import Unauthorized
from ledger.common.models import Model
from ledger.rules.access.tokens import Token, maker_of
from ledger.store.batch import Batch
from ledger.store.log import Log, StoredLog, text_of

TOKEN = "token:"
CREATED, REVOKED = "token.created", "token.revoked"


class Revocation(Model):
    at: datetime
    by: str


class ValidTokens:
    """Those of these names that hold now. One query finds them, and the runners' tokens that made them."""

    def __init__(self, log: StoredLog | Batch, names: Iterable[str], now: datetime, also: Iterable[str] = ()) -> None:
        self.rows = log.last_rows({*also, *(TOKEN + each for name in names for each in (name, maker_of(name)))})
        self._now = now

    def find(self, name: str) -> Token | None:
        token = self.unrevoked(name)
        return token if token and token.holds(self._now) else None

    def unrevoked(self, name: str) -> Token | None:
        """It may have expired. One that a runner made ends with the runner's."""
        row = self.rows.get(TOKEN + name)
        if row is None or row.topic != CREATED:
            return None
        token = Token.model_validate_json(text_of(row))
        parent = token.parent and self.find(maker_of(name))
        return token if token.parent == (parent.hash if parent else None) else None


def find_token(log: StoredLog, name: str, now: datetime) -> Token | None:
    return ValidTokens(log, [name], now).find(name)


def require_unrevoked(
    log: StoredLog | Batch, now: datetime, *tokens: Token | None, also: Iterable[str] = ()
) -> dict[str, StoredEvent]:
    """A request can be let in, and then wait for its body or the lock while its token ends.

    The same query finds the last rows of the streams in `also`, which are among those returned.
    """
    given = [token for token in tokens if token]
    standing = ValidTokens(log, (token.name for token in given), now, also)
    for token in given:
        if not (found := standing.find(token.name)) or found.hash != token.hash:  # a renewal keeps the hash
            raise Unauthorized(f"the token {token.name!r} has expired or was revoked")
    return standing.rows


def all_tokens(log: StoredLog, now: datetime) -> list[Token]:
    names = log.streams(TOKEN)
    return list(filter(None, map(ValidTokens(log, names, now).find, names)))


def token_row(log: Log, name: str, fact: Token | Revocation) -> StoredEvent:
    """Under the write lock."""
    last = log.select(TOKEN + name, desc=True, limit=1)
    version, topic = last[0].originator_version + 1 if last else 1, CREATED if isinstance(fact, Token) else REVOKED
    return StoredEvent(TOKEN + name, version, topic, fact.model_dump_json(exclude_defaults=True).encode())
