"""Who may make, renew or revoke which token, and what a new one is named and how long it lasts."""

from collections.abc import Callable
from datetime import datetime, timedelta

from ledger.common.errors import Forbidden, InvalidInput, Refused
from ledger.common.models import LONGEST_NAME
from ledger.rules.access.roles import may, require
from ledger.rules.access.tokens import (
    CreateToken,
    LabelUser,
    ListTokens,
    RenewToken,
    Token,
    TokenRequest,
)


def authorise_request(token: Token | None, request: TokenRequest, owns_run: Callable[[str], bool]) -> None:
    """A tree is looked up only for a runner, so one that cannot be read stops no admin."""
    if (runner := _confined(token)) is None:
        return
    if isinstance(request, ListTokens):
        return require(runner, request.op)
    if isinstance(request, LabelUser) or request.name is None:
        return require(runner, "tokens")
    require(runner, "agent_tokens", own=True)
    if isinstance(request, CreateToken):
        own = request.run is not None and owns_run(request.run)
        require(runner, "agent_tokens" if request.role == "agent" else "tokens", own)
    elif not request.name.startswith(f"{runner.name}/"):
        require(runner, "tokens")


def name_for(asked: CreateToken, by: Token | None) -> str:
    """One that a runner makes is named under the runner's, and ends with it."""
    name = f"{maker.name}/{asked.name}" if (maker := _confined(by)) else asked.name
    if len(name) > LONGEST_NAME:  # it could not be named to revoke it
        raise InvalidInput(f"a token's name, with its runner's, is at most {LONGEST_NAME} characters")
    return name


def issue(asked: CreateToken, by: Token | None, writer: str, now: datetime, secret_hash: str) -> Token:
    maker, name = _confined(by), name_for(asked, by)
    return Token(
        name=name,
        user=asked.user or name,
        role=asked.role,
        hash=secret_hash,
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


def renew(token: Token | None, asked: RenewToken, by: Token | None, now: datetime) -> Token:
    maker = _confined(by)
    if not token or token.role != "agent" or (maker and token.parent != maker.hash):
        raise Refused(f"there is no agent's token {asked.name!r} to renew")
    return token.model_copy(update={"expires": _expiry(asked.lifetime, maker, now)})


def renew_for_job(token: Token | None, asked: RenewToken, writer: str, now: datetime) -> Token:
    if not (token and token.holds(now) and token.created_by == writer):
        raise Forbidden(f"the token {asked.name!r} was not given to this job")
    return token.model_copy(update={"expires": now + asked.lifetime})


def _expiry(lifetime: timedelta | None, maker: Token | None, now: datetime) -> datetime | None:
    return min(filter(None, (now + lifetime if lifetime else None, maker.expires if maker else None)), default=None)


def _confined(token: Token | None) -> Token | None:
    return None if may(token, "tokens") else token
