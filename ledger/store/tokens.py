"""Each token's name has a stream, whose last row says whether it holds. No bundle carries these."""

from datetime import datetime

from eventsourcing.persistence import StoredEvent

from ledger.access.tokens import Token
from ledger.common.errors import Unauthorized
from ledger.common.models import Model
from ledger.store.log import Log, text_of

TOKEN = "token:"
CREATED, REVOKED = "token.created", "token.revoked"


class Revocation(Model):
    at: datetime
    by: str


def find_token(log: Log, name: str, now: datetime) -> Token | None:
    """The token of that name, if it holds. One that a runner made holds only while the runner's does."""
    rows = log.select(TOKEN + name, desc=True, limit=1)
    if not rows or rows[0].topic != CREATED:
        return None
    token = Token.model_validate_json(text_of(rows[0]))
    parent = token.parent and find_token(log, token.parent_name, now)
    return token if token.holds(now) and token.parent == (parent.hash if parent else None) else None


def require_unrevoked(log: Log, token: Token | None, now: datetime) -> None:
    """A request can be let in, and then wait for its body or the lock while its token ends."""
    if token and find_token(log, token.name, now) != token:
        raise Unauthorized(f"the token {token.name!r} has expired or was revoked")


def all_tokens(log: Log, now: datetime) -> list[Token]:
    return [token for name in log.streams(TOKEN) if (token := find_token(log, name, now))]


def token_row(log: Log, name: str, fact: Token | Revocation) -> StoredEvent:
    """Under the write lock."""
    last = log.select(TOKEN + name, desc=True, limit=1)
    version, topic = last[0].originator_version + 1 if last else 1, CREATED if isinstance(fact, Token) else REVOKED
    return StoredEvent(TOKEN + name, version, topic, fact.model_dump_json(exclude_defaults=True).encode())
