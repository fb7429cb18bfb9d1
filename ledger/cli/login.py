"""`runtab login`, `logout` and `key`."""

import os
import shlex
import sys
import threading
import webbrowser
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from ledger.cli.common import json_option, reply, warn
from ledger.common.errors import InvalidInput, StoreError, Unauthorized
from ledger.system.login import Login, keep_login, kept_login, key_for, login_file
from ledger.views.tables import cell_text

if TYPE_CHECKING:
    from ledger.rules.access.people import PersonsRole


@click.command("login")
@click.argument("url", required=False)
@click.option(
    "--role",
    type=click.Choice(["member", "auditor", "approver", "admin"]),
    default="member",
    help="Any other key than a member's is printed and not kept, so that no agent finds it.",
)
@click.option("--with-token", is_flag=True, help="Keep a member's token from standard input, in place of signing in.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@json_option
def login(url: str | None, role: "PersonsRole", with_token: bool, no_browser: bool) -> None:
    """Sign in to the service at URL, and keep a key for the commands and the hook. Default: the last URL."""
    from ledger.client import login as service

    url = service.service_url(url or signed_in().url)
    if not with_token and service.has_provider(url):
        made = service.through_browser(url, role, lambda link: _show(link, opens=not no_browser))
    elif role != "member":
        raise InvalidInput("--role needs an identity provider; put any other token than a member's in RUNTAB_TOKEN")
    elif (made := service.with_token(url, _typed_token(url))).role != "member":
        raise InvalidInput(f"only a member's token is kept, and this one's role is {made.role}; put it in RUNTAB_TOKEN")
    until = f", until {cell_text(made.expires, None)}" if made.expires else ""
    if role != "member":
        warn(f"This {role}'s key is for {made.user}{until}. Put it in RUNTAB_TOKEN.")
        return reply(made, [made.token])
    keep_login(kept := Login(url, made.user, made.token, made.expires.timestamp() if made.expires else None))
    _tell_claude(kept)
    lines = [
        f"Signed in to {url} as {made.user}{until}.",
        "The commands and the hook now use this service. For Claude Code, run `runtab connect claude`.",
    ]
    lines += [f"{name} is set, and comes first." for name in ("RUNTAB_STORE", "RUNTAB_TOKEN") if _differs(name, url)]
    reply({"ok": True, "url": url, "user": made.user, "labels": made.labels, "expires": made.expires}, lines)


@click.command("logout")
@json_option
def logout() -> None:
    """End the key that `runtab login` keeps."""
    from ledger.client.login import log_out

    kept, ended = None, False
    with suppress(InvalidInput):
        kept = kept_login()
    try:
        ended = bool(kept and log_out(kept.url, kept.key))
    except StoreError as error:
        warn(f"runtab: {error}")
    login_file().unlink(missing_ok=True)
    _tell_claude(None)
    lines = [f"Signed out of {kept.url}." if kept else "You are not signed in."]
    if kept and not ended:
        lines.append("The key is gone from this machine, but holds until it expires or an admin revokes it.")
    reply({"ok": True, "ended": ended}, lines)


@click.command("key")
@click.argument("url", required=False)
def key(url: str | None) -> None:
    """Print your key, for a program that calls the gateway. With URL, only if it is for that service."""
    if not (secret := key_for(url := url or signed_in().url)):
        raise Unauthorized(f"you are not signed in there; run `runtab login {shlex.quote(url)}`")
    print(secret)


def signed_in() -> Login:
    if not (kept := kept_login()):
        raise InvalidInput("you are not signed in; run `runtab login URL`, with the URL of your team's service")
    return kept


def _tell_claude(kept: Login | None) -> None:
    from ledger.agents.claude.connection import follow_login

    try:
        follow_login(kept)
    except (InvalidInput, OSError) as error:
        warn(f"runtab: Claude Code still has your earlier key: {error}")


def _show(link: str, opens: bool) -> None:
    warn("Sign in with a browser on this machine:", f"  {link}")
    if opens and (sys.platform == "darwin" or {"BROWSER", "DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()):
        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()  # some browsers do not return


def _typed_token(url: str) -> str:
    typed = click.prompt(f"Your token for {url}", hide_input=True, err=True) if sys.stdin.isatty() else None
    if not (secret := (typed or sys.stdin.readline(4096)).strip().lstrip("\ufeff")).startswith("rt_"):
        raise InvalidInput("give a member's token, which begins with rt_; an admin makes it with `runtab token create`")
    return secret


def _differs(variable: str, url: str) -> bool:
    return os.environ.get(variable, "").rstrip("/") not in ("", url)


COMMANDS = [login, logout, key]
