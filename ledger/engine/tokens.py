"""The ledger's side of making, revoking and checking tokens."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import cast

from ledger.common.errors import Damaged, Refused, TooNew, Unauthorized
from ledger.engine.append import record
from ledger.engine.boundary import Caller
from ledger.rules.access.holds import ended_by_revoking
from ledger.rules.access.issuing import authorise_request, issue, renew
from ledger.rules.access.roles import may
from ledger.rules.access.tokens import (
    CreateToken,
    ListTokens,
    RenewToken,
    RevokeToken,
    Token,
    TokenRequest,
    hash_of,
    name_in,
)
from ledger.rules.budget.state import Tree
from ledger.store.batch import Batch, writing
from ledger.store.log import StoredLog
from ledger.store.repository import Repository
from ledger.store.tokens import Revocation, ValidTokens, all_tokens, find_token, require_unrevoked, token_row
from ledger.views.answers import View
from ledger.views.tokens import NewToken, Renewed, Revoked, TokenList, TokenView


def tokens_for(log: StoredLog, secrets: Iterable[str], now: datetime) -> ValidTokens:
    return ValidTokens(log, filter(None, map(name_in, secrets)), now)


def token_for(tokens: ValidTokens, secret: str) -> Token:
    token = tokens.find(name_in(secret) or "")
    if token is None or not secrets.compare_digest(token.hash, hash_of(secret)):
        raise Unauthorized("the token is not known, has expired or was revoked; an admin can make another")
    return token


def answer_about_tokens(log: StoredLog, trees: Repository, request: TokenRequest, who: Caller, now: datetime) -> View:
    authorise_request(who.token, request, lambda run: trees.tree_of(run) if trees.root_of(run) else None)
    if isinstance(request, ListTokens):
        return TokenList(tokens=[TokenView(**dict(token)) for token in all_tokens(log, now)])
    if isinstance(request, RenewToken):
        return _renew(log, trees, request, who, now)
    if isinstance(request, RevokeToken):
        return _revoke(log, trees, request.name, who, now)
    return _create(log, trees, request, who, now)


def _create(log: StoredLog, trees: Repository, asked: CreateToken, who: Caller, now: datetime) -> NewToken:
    token, secret = issue(asked, who.token, who.writer, now, secrets.token_urlsafe(32))
    with writing(log, trees, create=True) as batch:
        require_unrevoked(log, now, who.token)
        if find_token(log, token.name, now):
            raise Refused(f"token {token.name!r} already exists; revoke it first, or choose another name")
        batch.rows.append(token_row(log, token.name, token))
    return NewToken(**dict(token), token=secret)


def _renew(log: StoredLog, trees: Repository, asked: RenewToken, who: Caller, now: datetime) -> Renewed:
    with writing(log, trees) as batch:
        require_unrevoked(log, now, who.token)
        token = renew(ValidTokens(log, [asked.name], now).unrevoked(asked.name), asked, who.token, now)
        batch.rows.append(token_row(log, token.name, token))
    return Renewed(**dict(token))


def _revoke(log: StoredLog, trees: Repository, name: str, who: Caller, now: datetime) -> Revoked:
    with writing(log, trees) as batch:
        if not (token := find_token(log, name, now)):
            raise Refused(f"there is no token {name!r}; `runtab token list` lists them")
        batch.rows.append(token_row(log, name, Revocation(at=now, by=who.writer)))
    # It can make no more holds now, so the search for them needs no lock.
    if roots := [tree.name for tree in _trees_of(token, log, trees) if ended_by_revoking(token, tree, now)]:
        with writing(log, trees) as batch:
            for root in roots:
                _end_holds(batch, root, token, who, now)
    return Revoked(name=name)


def _trees_of(token: Token, log: StoredLog, trees: Repository) -> Iterator[Tree]:
    """Those in which it may hold money. An agent's token has one, so `exec` ends quickly."""
    for run in [token.run] if token.run else log.trees() if may(token, "check", own=True) else []:
        with suppress(Damaged, TooNew):  # its holds will expire
            if tree := trees.find_tree(run):
                yield tree


def _end_holds(batch: Batch, root: str, token: Token, who: Caller, now: datetime) -> None:
    for spend in ended_by_revoking(token, cast(Tree, batch.tree(root).tree), now):
        record(batch, root, spend, who, now)
