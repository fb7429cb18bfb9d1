"""The history of access: each change to a token is decided again, as the token that made it."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from ledger.audit.chain import Chain, ChainHead, Finding
from ledger.rules.access import events as e
from ledger.rules.access.decide import TokenInputs, decide, giver_of
from ledger.rules.access.issuing import authorise_request
from ledger.rules.access.keyring import Keyring, changes
from ledger.rules.access.tokens import Token
from ledger.rules.budget.events import Event, Record
from ledger.store.log import Log, StoredLog
from ledger.store.tokens import all_tokens
from ledger.views.token_changes import TokenChange, token_changes


class AccessReplay(Chain):
    def __init__(self, mark: ChainHead | None = None) -> None:
        super().__init__(e.ACCESS, mark)
        self.tokens: dict[str, Token | None] = {}
        self.changes: list[TokenChange] = []

    def apply(self, record: Record[Event], text: bytes) -> None:
        if not isinstance(event := record.data, e.AccessEvent):
            return self.find(record.seq, "it is not about tokens")
        if isinstance(event, e.TokenEvent):
            self._decide_again(record, event)
        elif record.seq > 1:
            self.find(record.seq, "tokens are adopted only by the first event")
        self.tokens |= changes(event)
        self.changes += token_changes(record, event)

    def _decide_again(self, record: Record[Event], event: e.TokenEvent) -> None:
        identity = event.identity if isinstance(event, e.TradedEvent) else None
        self.use_key(record, identity.id if identity else None)
        keyring = Keyring(self.tokens, record.at)
        inputs = TokenInputs(record.writer, record.role is not None, event.tokens[0].hash, identity)
        by = giver_of(keyring, inputs)
        authorise_request(by, event.command, owns_run=lambda run: True)  # the run's tree may not be at hand
        if (by and by.role != record.role) or decide(keyring, event.command, inputs) != event:
            self.find(record.seq, "it is not what the rules make of its command")


def tokens_as_of(log: Log, seq: int | None, now: datetime) -> list[Token]:
    """Those that the store lets in. None can be told through a service, or once the history has gone past that seq."""
    if not (seq and isinstance(log, StoredLog)):
        return []
    tokens = all_tokens(log, now)
    return tokens if log.count([e.ACCESS]) == seq else []


def off_the_record(working: Iterable[Token], recorded: Mapping[str, Token | None], seq: int) -> list[Finding]:
    return [
        Finding(e.ACCESS, seq, f"the token {token.name!r} works, but is not as this history leaves it")
        for token in working
        if token != recorded.get(token.name)
    ]
