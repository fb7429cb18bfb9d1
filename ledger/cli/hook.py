"""`runtab hook`, and installing it."""

from pathlib import Path

import click

from ledger.agents.claude import settings
from ledger.agents.claude.settings import has_denials
from ledger.cli.common import command, reply
from ledger.runners.hook.main import main


@click.group("hook", invoke_without_command=True)
def hook() -> None:
    """Budget every Claude Code session. Alone, it answers the hook event on standard input."""
    if click.get_current_context().invoked_subcommand is None:
        main(click.get_current_context().meta.get("--store"))


_scope_option = click.option(
    "--scope",
    type=click.Choice(settings.SCOPES),
    default="local",
    help="This project for you (the default), this project for everyone, or all your projects.",
)


@command("install")
@_scope_option
def install(scope: str) -> None:
    """Add the hook to Claude Code's settings, keeping all else in them."""
    path = settings.settings_path(scope, Path.cwd())
    changed = settings.install(path, scope)
    lines = [f"{'Installed the hook in' if changed else 'The hook is already in'} {path}"]
    if has_denials(settings.read_settings(path)):
        lines += [
            "Claude Code is denied `runtab raise`, `approve` and the other commands that loosen a budget.",
            "To allow them, put `hook: {may_raise: true}` in runtab's settings, and install again.",
        ]
    lines += [
        f"It is also in {other}; uninstall one, or each step may count twice."
        for other in settings.installed_in(Path.cwd())
        if other != path
    ]
    reply({"ok": True, "path": str(path), "changed": changed}, lines)


@command("uninstall")
@_scope_option
def uninstall(scope: str) -> None:
    """Take the hook out of Claude Code's settings, keeping all else in them."""
    path = settings.settings_path(scope, Path.cwd())
    changed = settings.uninstall(path)
    lines = [f"{'Removed the hook from' if changed else 'The hook is not in'} {path}"]
    lines += [f"It is still in {other}; choose that file with --scope." for other in settings.installed_in(Path.cwd())]
    reply({"ok": True, "path": str(path), "changed": changed}, lines)


hook.add_command(install)
hook.add_command(uninstall)
COMMANDS = [hook]
