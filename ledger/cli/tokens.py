"""`runtab token …`."""

from typing import Any, cast

import click

from ledger.cli.common import command, open_client, reply, wants_json, warn
from ledger.cli.options import build, options_from
from ledger.rules.access.tokens import CreateToken, LabelUser, ListTokens, RevokeToken
from ledger.views.tables import Table, cell_text
from ledger.views.token_changes import scope_of
from ledger.views.tokens import NewToken, Revoked, TokenList


@command("create", help=CreateToken.__doc__)
@click.argument("name")
@options_from(CreateToken, ["role", "stage", "user", "label", "may_label", "repo"])
@click.option("--run", metavar="RUN", help=CreateToken.model_fields["run"].description)
@click.option("--expires", metavar="DURATION", help=CreateToken.model_fields["expires"].description)
def create(**options: Any) -> None:
    made = cast(NewToken, open_client().ask(build(CreateToken, options)))
    reply(made, [made.token])  # alone, for RUNTAB_TOKEN=$(runtab token create …)
    if not wants_json():
        about = [made.role, *scope_of(made), f"until {cell_text(made.expires, None)}" if made.expires else "no expiry"]
        warn(f"token {made.name}: {', '.join(about)}", "Keep the secret now: it cannot be shown again.")


@command("list", help=ListTokens.__doc__)
def list_tokens() -> None:
    listed = cast(TokenList, open_client().ask(ListTokens()))
    columns = "name", "role", "for", "made", "by", "expires"
    rows = [
        (token.name, token.role, ", ".join(scope_of(token)), token.created, token.created_by, token.expires or "never")
        for token in listed.tokens
    ]
    none = "There are no tokens. `runtab token create` makes one."
    reply(listed, Table("tokens", "", columns, rows, none, most_shown=None).lines())


@command("label", help=LabelUser.__doc__)
@click.argument("user")
@options_from(LabelUser, ["label", "remove"])
def label(**options: Any) -> None:
    changed = cast(TokenList, open_client().ask(build(LabelUser, options)))
    reply(changed, [f"token {token.name}: {', '.join([token.role, *scope_of(token)])}" for token in changed.tokens])


@command("revoke", help=RevokeToken.__doc__)
@click.argument("name", required=False)
@options_from(RevokeToken, ["user"])
def revoke(**options: Any) -> None:
    ended = cast(Revoked, open_client().ask(build(RevokeToken, options)))
    reply(ended, [f"token {name}: revoked" for name in ended.tokens or [ended.name]])


token = click.Group(
    "token", [create, list_tokens, label, revoke], help="Make, list, change and revoke the service's tokens."
)
COMMANDS = [token]
