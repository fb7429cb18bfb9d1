"""The ledger's side of making, changing, revoking and checking tokens."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import cast

from ledger.common.errors import Damaged, TooNew, Unauthorized
from ledger.engine.append import record
from ledger.engine.boundary import Caller
from ledger.rules.access.decide import TokenInputs, decide
from ledger.rules.access.events import ACCESS, Identity
from ledger.rules.access.holds import ended_by_revoking
from ledger.rules.access.issuing import authorise_request, name_for
from ledger.rules.access.keyring import Keyring
from ledger.rules.access.roles import may, owns
from ledger.rules.access.tokens import (
    CreateToken,
    LabelUser,
    ListTokens,
    RenewToken,
    RevokeToken,
    Token,
    TokenCommand,
    TokenRequest,
    hash_of,
    name_in,
    secret_for,
)
from ledger.rules.budget.state import Tree
from ledger.store.batch import Batch, writing
from ledger.store.lines import Stamp
from ledger.store.log import StoredLog, key_stream
from ledger.store.repository import Repository
from ledger.store.tokens import (
    ValidTokens,
    adopt,
    all_tokens,
    append_to_access,
    require_unrevoked,
    unadopted,
    whole_keyring,
)
from ledger.views.answers import View
from ledger.views.tokens import NewToken, Renewed, Revoked, TokenList, TokenView


def tokens_for(log: StoredLog, secrets: Iterable[str], now: datetime) -> ValidTokens:
    return ValidTokens(log, filter(None, map(name_in, secrets)), now)


def token_for(tokens: ValidTokens, secret: str) -> Token:
    token = tokens.find(name_in(secret) or "")
    if token is None or not secrets.compare_digest(token.hash, hash_of(secret)):
        raise Unauthorized("the token is not known, has expired or was revoked; run `runtab login`, or ask an admin")
    return token


def answer_about_tokens(log: StoredLog, trees: Repository, request: TokenRequest, who: Caller, now: datetime) -> View:
    def owns_run(run: str) -> bool:
        return bool(who.token and trees.root_of(run) and owns(who.token, trees.tree_of(run)))

    authorise_request(who.token, request, owns_run)
    match request:
        case ListTokens():
            return _listed(all_tokens(log, now))
        case CreateToken():
            return create_token(log, trees, request, who, now)
        case RenewToken():
            return renew_token(log, trees, request, who, now)
        case LabelUser():
            return _listed(_change(log, trees, request, who, now))
        case RevokeToken():
            return _revoke(log, trees, request, who, now)


def create_token(
    log: StoredLog, trees: Repository, asked: CreateToken, who: Caller, now: datetime, identity: Identity | None = None
) -> NewToken:
    """For a caller that has been authorised. An `identity` is good for one token, on whichever server."""
    secret = secret_for(name_for(asked, who.token), secrets.token_urlsafe(32))
    (token,) = _change(log, trees, asked, who, now, hash_of(secret), identity)
    return NewToken(**dict(token), token=secret)


def renew_token(
    log: StoredLog, trees: Repository, asked: RenewToken, who: Caller, now: datetime, identity: Identity | None = None
) -> Renewed:
    (token,) = _change(log, trees, asked, who, now, identity=identity)
    return Renewed(**dict(token))


def adopt_tokens(log: StoredLog, writer: str, now: datetime) -> None:
    """Puts on record the tokens that a ledger of format 2 has. It writes nothing to any other."""
    if unadopted(log, now):
        with writing(log, Repository(log)) as batch:
            adopt(log, batch, Stamp(ACCESS, now, writer))


def _change(
    log: StoredLog,
    trees: Repository,
    command: TokenCommand,
    who: Caller,
    now: datetime,
    secret_hash: str = "",
    identity: Identity | None = None,
) -> tuple[Token, ...]:
    with writing(log, trees, create=isinstance(command, CreateToken)) as batch:
        require_unrevoked(log, now, who.token)
        if identity and log.claim(key_stream(ACCESS, identity.id)):
            raise Unauthorized("the identity token has been used; each is good once")
        inputs = TokenInputs(who.writer, who.token is not None, secret_hash, identity)
        event = decide(_keyring_for(log, command, who, now), command, inputs)
        append_to_access(log, batch, event, Stamp(ACCESS, now, who.writer, None, who.role, who.inside_agent))
    return event.tokens


def _keyring_for(log: StoredLog, command: TokenCommand, who: Caller, now: datetime) -> Keyring:
    if isinstance(command, LabelUser) or command.name is None:
        return whole_keyring(log, now)
    name = name_for(command, who.token) if isinstance(command, CreateToken) else command.name
    return ValidTokens(log, [name, who.writer], now)


def _listed(tokens: Iterable[Token]) -> TokenList:
    return TokenList(tokens=[TokenView(**dict(token)) for token in tokens])


def _revoke(log: StoredLog, trees: Repository, asked: RevokeToken, who: Caller, now: datetime) -> Revoked:
    ended = _change(log, trees, asked, who, now)
    # They can make no more holds now, so the search for those needs no lock.
    searched = _trees_of(ended, trees)
    if holding := [(tree.name, token) for tree in searched for token in ended if ended_by_revoking(token, tree, now)]:
        with writing(log, trees) as batch:
            for root, token in holding:
                _end_holds(batch, root, token, who, now)
    return Revoked(name=asked.name or ended[0].user, tokens=[token.name for token in ended])


def _trees_of(tokens: Iterable[Token], trees: Repository) -> Iterator[Tree]:
    """Those in which they may hold money. An agent's token has one, so `exec` ends quickly."""
    holders = (token for token in tokens if may(token, "check", own=True))
    for run in sorted({tree.name for token in holders for tree in trees.directory.visible_to(token)}):
        with suppress(Damaged, TooNew):  # its holds will expire
            if tree := trees.find_tree(run):
                yield tree


def _end_holds(batch: Batch, root: str, token: Token, who: Caller, now: datetime) -> None:
    for spend in ended_by_revoking(token, cast(Tree, batch.tree(root).tree), now):
        record(batch, root, spend, who, now)
