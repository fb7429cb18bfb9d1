"""Who may make, renew or revoke which token, and what a new one is named and how long it lasts."""

from collections.abc import Callable
from datetime import datetime, timedelta

from ledger.common.errors import InvalidInput, Refused
from ledger.common.models import LONGEST_NAME
from ledger.rules.access.roles import may, owns, require
from ledger.rules.access.tokens import (
    CreateToken,
    ListTokens,
    RenewToken,
    RevokeToken,
    Token,
    TokenRequest,
    hash_of,
    secret_for,
)
from ledger.rules.budget.state import Tree


def authorise_request(token: Token | None, request: TokenRequest, find_tree: Callable[[str], Tree | None]) -> None:
    """A tree is looked up only for a runner, so one that cannot be read stops no admin."""
    if (runner := _confined(token)) is None:
        return
    if isinstance(request, ListTokens):
        return require(runner, "tokens")
    require(runner, "agent_tokens", own=True)
    if isinstance(request, RenewToken | RevokeToken):
        if not request.name.startswith(f"{runner.name}/"):
            require(runner, "tokens")
    else:
        tree = find_tree(request.run) if request.run else None
        require(runner, "agent_tokens" if request.role == "agent" else "tokens", bool(tree and owns(runner, tree)))


def issue(asked: CreateToken, by: Token | None, writer: str, now: datetime, random: str) -> tuple[Token, str]:
    """The token and its secret. One that a runner makes is named under the runner's, and ends with it."""
    maker = _confined(by)
    name = f"{maker.name}/{asked.name}" if maker else asked.name
    if len(name) > LONGEST_NAME:  # it could not be named to revoke it
        raise InvalidInput(f"a token's name, with its runner's, is at most {LONGEST_NAME} characters")
    secret = secret_for(name, random)
    token = Token(
        name=name,
        user=asked.user or name,
        role=asked.role,
        hash=hash_of(secret),
        created=now,
        created_by=writer,
        expires=_expiry(asked.lifetime, maker, now),
        run=asked.run,
        stage=asked.stage,
        labels=asked.label,
        may_label=asked.may_label,
        repo=asked.repo,
        parent=maker.hash if maker else None,
    )
    return token, secret


def renew(token: Token | None, asked: RenewToken, by: Token | None, now: datetime) -> Token:
    maker = _confined(by)
    if not token or token.role != "agent" or (maker and token.parent != maker.hash):
        raise Refused(f"there is no agent's token {asked.name!r} to renew")
    return token.model_copy(update={"expires": _expiry(asked.lifetime, maker, now)})


def _expiry(lifetime: timedelta | None, maker: Token | None, now: datetime) -> datetime | None:
    return min(filter(None, (now + lifetime if lifetime else None, maker.expires if maker else None)), default=None)


def _confined(token: Token | None) -> Token | None:
    return None if may(token, "tokens") else token
