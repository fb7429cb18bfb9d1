"""What a command does to the tokens."""

from typing import NamedTuple

from ledger.common.errors import Refused, Unauthorized
from ledger.rules.access import events as e
from ledger.rules.access.issuing import issue, renew, renew_for_job
from ledger.rules.access.keyring import Keyring
from ledger.rules.access.tokens import CreateToken, LabelUser, RenewToken, RevokeToken, Token, TokenCommand

_SEE_THE_LIST = "`runtab token list` lists them"


class TokenInputs(NamedTuple):
    """Who gives the command, and with a token or not. A new token needs the hash of its secret."""

    writer: str
    has_token: bool = False
    hash: str = ""
    identity: e.Identity | None = None


def giver_of(keyring: Keyring, inputs: TokenInputs) -> Token | None:
    token = keyring.find(inputs.writer) if inputs.has_token else None
    if inputs.has_token and not token:
        raise Unauthorized(f"the token {inputs.writer!r} has expired or was revoked")
    return token


def decide(keyring: Keyring, command: TokenCommand, inputs: TokenInputs) -> e.TokenEvent:
    by, now = giver_of(keyring, inputs), keyring.now
    match command:
        case CreateToken():
            token = issue(command, by, inputs.writer, now, inputs.hash)
            if keyring.find(token.name):
                raise Refused(f"token {token.name!r} already exists; revoke it first, or choose another name")
            return e.TokenCreated(command=command, tokens=(token,), identity=inputs.identity)
        case RenewToken():
            old = keyring.unrevoked(command.name)
            token = renew_for_job(old, command, inputs.writer, now) if inputs.identity else renew(old, command, by, now)
            return e.TokenRenewed(command=command, tokens=(token,), identity=inputs.identity)
        case LabelUser():
            return e.TokenLabelled(command=command, tokens=_labelled(_keys_of(keyring, command.user), command))
        case RevokeToken(user=str(user)):
            return e.TokenRevoked(command=command, tokens=_keys_of(keyring, user))
        case RevokeToken():
            if not (ended := keyring.unrevoked(command.name or "")):
                raise Refused(f"there is no token {command.name!r}; {_SEE_THE_LIST}")
            return e.TokenRevoked(command=command, tokens=(ended,))


def _keys_of(keyring: Keyring, user: str) -> tuple[Token, ...]:
    if keys := tuple(token for token in keyring.all() if token.user == user):
        return keys
    raise Refused(f"the user {user!r} has no token; {_SEE_THE_LIST}")


def _labelled(keys: tuple[Token, ...], asked: LabelUser) -> tuple[Token, ...]:
    if not (starters := [token for token in keys if token.has_own_trees]):
        raise Refused(f"only a runner's or a member's token has labels, and {asked.user!r} has neither")
    for name in asked.remove:
        if not any(name in token.labels for token in starters):
            raise Refused(f"{asked.user!r} has no label {name!r} to remove")
    for token in starters:
        if chosen := asked.label.keys() & set(token.may_label):
            raise Refused(f"the runs of token {token.name!r} choose the label {min(chosen)!r}, so it cannot be fixed")
    return tuple(token.model_copy(update={"labels": asked.applied_to(token.labels)}) for token in starters)
