"""The ledger's side of making, revoking and checking tokens."""

import secrets
from datetime import datetime

from ledger.access.roles import may, owns, require
from ledger.access.tokens import CreateToken, ListTokens, RevokeToken, Token, TokenRequest, hash_of, name_in, secret_for
from ledger.common.errors import InvalidInput, Refused, Unauthorized
from ledger.common.models import LONGEST_NAME
from ledger.engine.boundary import Caller
from ledger.store.batch import writing
from ledger.store.log import Log, StoredLog
from ledger.store.repository import Repository
from ledger.store.tokens import Revocation, all_tokens, find_token, require_unrevoked, token_row
from ledger.views.answers import View
from ledger.views.tokens import NewToken, Revoked, TokenList, TokenView


def token_for(log: Log, secret: str, now: datetime) -> Token:
    name = name_in(secret)
    token = find_token(log, name, now) if name else None
    if token is None or not secrets.compare_digest(token.hash, hash_of(secret)):
        raise Unauthorized("the token is not known, has expired or was revoked; an admin can make another")
    return token


def answer_about_tokens(log: StoredLog, trees: Repository, request: TokenRequest, who: Caller, now: datetime) -> View:
    if isinstance(request, ListTokens):
        require(who.token, "tokens")
        return TokenList(tokens=[TokenView(**dict(token)) for token in all_tokens(log, now)])
    maker = None if may(who.token, "tokens") else who.token  # a runner, whose tokens are named under its own
    if maker:
        require(maker, "agent_tokens", own=True)
    if isinstance(request, RevokeToken):
        if maker and not request.name.startswith(f"{maker.name}/"):
            require(maker, "tokens")
        return _revoke(log, trees, request.name, who, now)
    if maker:
        own = bool(request.run and trees.root_of(request.run) and owns(maker, trees.tree_of(request.run)))
        require(maker, "agent_tokens" if request.role == "agent" else "tokens", own)
    return _create(log, trees, request, maker, who, now)


def _create(
    log: StoredLog, trees: Repository, asked: CreateToken, maker: Token | None, who: Caller, now: datetime
) -> NewToken:
    name = f"{maker.name}/{asked.name}" if maker else asked.name
    if len(name) > LONGEST_NAME:  # it could not be named to revoke it
        raise InvalidInput(f"a token's name, with its runner's, is at most {LONGEST_NAME} characters")
    ends = now + asked.lifetime if asked.lifetime else None, maker.expires if maker else None
    secret = secret_for(name, secrets.token_urlsafe(32))
    token = Token(
        name=name,
        role=asked.role,
        hash=hash_of(secret),
        created=now,
        created_by=who.writer,
        expires=min(filter(None, ends), default=None),
        run=asked.run,
        stage=asked.stage,
        labels=asked.label,
        repo=asked.repo,
        parent=maker.hash if maker else None,
    )
    with writing(log, trees, create=True) as batch:
        require_unrevoked(log, who.token, now)
        if find_token(log, name, now):
            raise Refused(f"token {name!r} already exists; revoke it first, or choose another name")
        batch.rows.append(token_row(log, name, token))
    return NewToken(**dict(token), token=secret)


def _revoke(log: StoredLog, trees: Repository, name: str, who: Caller, now: datetime) -> Revoked:
    with writing(log, trees) as batch:
        if not find_token(log, name, now):
            raise Refused(f"there is no token {name!r}; `runtab token list` lists them")
        batch.rows.append(token_row(log, name, Revocation(at=now, by=who.writer)))
    return Revoked(name=name)
