"""The history of access: one stream for all tokens, in the same format as a tree's. It has hashes, and no secret."""

from ledger.common.models import Model
from ledger.rules.access.tokens import CreateToken, LabelUser, RenewToken, RevokeToken, Token
from ledger.rules.budget.events import Event

ACCESS = " access"  # in place of a tree's name


class Identity(Model):
    """The identity token that was traded for a token. `id` is a hash that no other one has."""

    issuer: str
    subject: str
    id: str


class AccessEvent(Event):
    """`tokens` are those that it is about, as it leaves them."""

    tokens: tuple[Token, ...]


class TokensAdopted(AccessEvent):
    """Those that a ledger had before it kept this history. It can only be the first event."""

    type = "tokens.adopted"


class TokenEvent(AccessEvent):
    command: CreateToken | RenewToken | LabelUser | RevokeToken


class TradedEvent(TokenEvent):
    """One that a CI job may have asked for, with its identity."""

    identity: Identity | None = None


class TokenCreated(TradedEvent):
    type = "token.created"
    command: CreateToken


class TokenRenewed(TradedEvent):
    type = "token.renewed"
    command: RenewToken


class TokenLabelled(TokenEvent):
    type = "token.labelled"
    command: LabelUser


class TokenRevoked(TokenEvent):
    type = "token.revoked"
    command: RevokeToken
