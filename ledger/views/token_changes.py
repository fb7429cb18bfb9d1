"""What was done to each token, in words. Reports and `replay` both say it this way."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from ledger.rules.access.events import AccessEvent, TokenRevoked, TradedEvent
from ledger.rules.access.tokens import Token
from ledger.rules.budget.events import Event, Record
from ledger.views.tokens import TokenView
from ledger.views.who import Who


class TokenChange(NamedTuple):
    """It is `routine` if it comes with every job: an agent's token, or one that CI got by its identity."""

    seq: int
    at: datetime
    change: str
    token: str
    what: str
    routine: bool
    who: Who

    def as_json(self) -> dict[str, object]:
        return self._asdict() | {"at": self.at.isoformat().replace("+00:00", "Z")} | self.who.named()


def token_changes(record: Record[Event], event: AccessEvent) -> Iterator[TokenChange]:
    change, who = event.type.partition(".")[2], Who(record.writer, record.role, None, record.inside_agent)
    identity = event.identity if isinstance(event, TradedEvent) else None
    for token in event.tokens:
        about = [token.role, *scope_of(token)]
        if not isinstance(event, TokenRevoked):
            about.append(f"until {token.expires:%Y-%m-%d %H:%M %Z}" if token.expires else "no expiry")
        if identity:
            about.append(f"for {identity.subject}")
        routine = token.role == "agent" or identity is not None
        yield TokenChange(record.seq, record.at, change, token.name, ", ".join(about), routine, who)


def scope_of(token: Token | TokenView) -> Iterator[str]:
    if token.user != token.name:
        yield f"user {token.user}"
    if token.run:
        yield from (f"run {token.run}", f"stage {token.stage or 'work'}")
    if token.repo:
        yield f"repo {token.repo}"
    yield from (f"{name}={value}" for name, value in token.labels.items())
    yield from (f"chooses {name}" for name in token.may_label)
