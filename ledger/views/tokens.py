"""Tokens, as callers see them."""

from datetime import datetime

from ledger.rules.access.tokens import Role
from ledger.rules.policy.fields import Stage
from ledger.views.answers import View


class TokenView(View):
    name: str
    user: str
    role: Role
    run: str | None
    stage: Stage | None
    labels: dict[str, str]
    may_label: tuple[str, ...]
    repo: str | None
    created: datetime
    created_by: str
    expires: datetime | None


class NewToken(TokenView):
    """`token` is the secret, which is not kept."""

    ok: bool = True
    token: str


class Renewed(TokenView):
    ok: bool = True


class TokenList(View):
    ok: bool = True
    tokens: list[TokenView]


class Revoked(View):
    """`name` is the token or the user that was named, and `tokens` are those that ended."""

    ok: bool = True
    name: str
    tokens: list[str] = []
