"""`runtab token …`."""

from collections.abc import Iterator
from typing import Any, cast

import click

from ledger.cli.common import command, open_client, reply, wants_json, warn
from ledger.cli.options import build, options_from
from ledger.rules.access.tokens import CreateToken, ListTokens, RevokeToken
from ledger.views.tables import Table, cell_text
from ledger.views.tokens import NewToken, TokenList, TokenView

name_argument = click.argument("name")


@command("create", help=CreateToken.__doc__)
@name_argument
@options_from(CreateToken, ["role", "stage", "user", "label", "may_label", "repo"])
@click.option("--run", metavar="RUN", help=CreateToken.model_fields["run"].description)
@click.option("--expires", metavar="DURATION", help=CreateToken.model_fields["expires"].description)
def create(**options: Any) -> None:
    made = cast(NewToken, open_client().ask(build(CreateToken, options)))
    reply(made, [made.token])  # alone, for RUNTAB_TOKEN=$(runtab token create …)
    if not wants_json():
        about = [made.role, *_scope(made), f"until {cell_text(made.expires, None)}" if made.expires else "no expiry"]
        warn(f"token {made.name}: {', '.join(about)}", "Keep the secret now: it cannot be shown again.")


@command("list", help=ListTokens.__doc__)
def list_tokens() -> None:
    listed = cast(TokenList, open_client().ask(ListTokens()))
    columns = "name", "role", "for", "made", "by", "expires"
    rows = [
        (token.name, token.role, ", ".join(_scope(token)), token.created, token.created_by, token.expires or "never")
        for token in listed.tokens
    ]
    none = "There are no tokens. `runtab token create` makes one."
    reply(listed, Table("tokens", "", columns, rows, none, most_shown=None).lines())


@command("revoke", help=RevokeToken.__doc__)
@name_argument
def revoke(**options: Any) -> None:
    request = build(RevokeToken, options)
    reply(open_client().ask(request), [f"token {request.name}: revoked"])


def _scope(token: TokenView) -> Iterator[str]:
    if token.user != token.name:
        yield f"user {token.user}"
    if token.run:
        yield from (f"run {token.run}", f"stage {token.stage or 'work'}")
    if token.repo:
        yield f"repo {token.repo}"
    yield from (f"{name}={value}" for name, value in token.labels.items())
    yield from (f"chooses {name}" for name in token.may_label)


token = click.Group("token", [create, list_tokens, revoke], help="Make, list and revoke the service's tokens.")
COMMANDS = [token]
