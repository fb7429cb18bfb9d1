"""`exec` and `hook`."""

import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ledger.budget.commands import Check, Start
from ledger.cli.common import command, emit, open_client, reply, wants_json, warn
from ledger.cli.options import build, options_from
from ledger.cli.record import decision_lines, starting, wait_option, waiter
from ledger.common.errors import InvalidInput
from ledger.common.money import in_cents
from ledger.runners import claude_settings
from ledger.runners import hook as claude_hook
from ledger.runners.claude_denials import has_denials
from ledger.runners.job import Job
from ledger.runners.project_label import with_project_label
from ledger.runners.shell import ending_with_the_shell
from ledger.runners.supervise import kind_of, require_runnable, start_if_new, supervise
from ledger.views.answers import Decision
from ledger.views.cap_warnings import cap_warnings
from ledger.views.descriptions import amount_text

_START_OPTIONS = [name for name in Start.model_fields if name not in ("run", "by", "key")]
_SECONDS = click.FloatRange(0.01, 86_400)


class _Exec(click.Command):
    """Splits at `--` itself, since click would take the command's first word for a RUN that was left out."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        if not args[at + 1 :] and not set(args) & set(ctx.help_option_names):
            raise InvalidInput("give the command after --, as in: runtab exec RUN -- claude -p 'fix the build'")
        ctx.meta["argv"] = args[at + 1 :]
        return super().parse_args(ctx, args[:at])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..."]


@command("exec", cls=_Exec)
@click.argument("run", envvar="RUNTAB_RUN")
@options_from(Check, ["stage", "unit", "by"])
@click.option("--transcript", metavar="PATH", multiple=True, help="A file or folder that the command will write.")
@click.option("--free", is_flag=True, help="A command that reports no cost had none.")
@click.option("--gateway", is_flag=True, help="Send its model calls through a gateway that checks before each.")
@click.option("--interval", type=_SECONDS, metavar="SECONDS", default=10, help="Time between checks. Default: 10.")
@click.option(
    "--kill-after", type=_SECONDS, metavar="SECONDS", default=10, help="From SIGTERM to SIGKILL. Default: 10."
)
@wait_option
@options_from(Start, _START_OPTIONS)
def exec_command(
    transcript: tuple[str, ...],
    free: bool,
    gateway: bool,
    interval: float,
    kill_after: float,
    wait: float,
    **options: Any,
) -> None:
    """Run a command under a budget, and end it if the budget runs out.

    Starts the run if it is new, with the options of start. Exits 3 if the budget stopped the command, 4 if it needs
    approval, and otherwise as the command did.

    \b
      runtab exec night --cost 20 -- claude -p "fix the build"
      runtab exec night --cost 20 --gateway -- python my_agent.py
    """
    context = click.get_current_context()
    start = build(Start, {name: options[name] for name in ("run", "by", *_START_OPTIONS)})
    check = build(Check, {name: options[name] for name in ("run", "by", "stage", "unit")})
    argv = context.meta["argv"]
    require_runnable(argv, waits=bool(wait))
    client = open_client()
    loopback = None
    if gateway:
        from ledger.runners.loopback import Loopback

        loopback = Loopback(client.project, kind_of(argv)(argv))
    try:
        with ending_with_the_shell() as abandoned:
            job = Job(client, argv, check, transcript, free, interval, kill_after, loopback, abandoned)
            with starting(client, start.run):
                started = start_if_new(client, with_project_label(start, client.project))
            outcome = supervise(job, waiter(client, wait), _warning_once(), started=started)
    except KeyboardInterrupt:  # while no command was running
        context.exit(128 + signal.SIGINT)
    status = client.status(check.run)
    if outcome.backstopped:
        warn("")  # claude's own last line has no end
    if not started and start.model_fields_set - {"run", "by"}:
        warn(f"runtab: {check.run} had already started, so it kept its own limits and options; see `runtab raise`")
    warn(*(f"runtab: the gateway refused a call: {problem}" for problem in outcome.problems))
    if outcome.cut_short:
        warn("runtab: the last answer was cut short to fit the budget")
    if outcome.stopped_by is not None:
        warn(*(f"runtab: {line}" for line in decision_lines(client, outcome.stopped_by)))
    elif outcome.backstopped:
        warn("runtab: claude stopped at --max-budget-usd, which is what remained when it started")
    limit = f" of {amount_text(status.limits.cost)}" if status.limits.cost else ""
    warn(f"runtab: {check.run} has spent {in_cents(status.cost.at_least, status.cost.at_most)}{limit}")
    if not outcome.metered and gateway:
        warn("runtab: the command made no call through the gateway, but may have had a key or a sign-in of its own")
        warn("runtab: if it cost nothing, use --free")
    elif not outcome.metered:
        warn("runtab: the command reported no cost; use --transcript, --gateway, `runtab spend` inside it, or --free")
    if wants_json():
        emit(status)
    context.exit(outcome.exit_status)


def _warning_once() -> Callable[[Decision], None]:
    given: set[str] = set()

    def notice(decision: Decision) -> None:
        for key, warning in cap_warnings(decision).items():
            if key not in given:
                given.add(key)
                warn(f"runtab: {warning}")

    return notice


@click.group("hook", invoke_without_command=True)
def hook() -> None:
    """Budget every Claude Code session. Alone, it answers the hook event on standard input."""
    if click.get_current_context().invoked_subcommand is None:
        claude_hook.main(click.get_current_context().meta.get("--store"))


_scope_option = click.option(
    "--scope",
    type=click.Choice(claude_settings.SCOPES),
    default="local",
    help="This project for you (the default), this project for everyone, or all your projects.",
)


@command("install")
@_scope_option
def install(scope: str) -> None:
    """Add the hook to Claude Code's settings, keeping all else in them."""
    path = claude_settings.settings_path(scope, Path.cwd())
    changed = claude_settings.install(path, scope)
    lines = [f"{'Installed the hook in' if changed else 'The hook is already in'} {path}"]
    if has_denials(claude_settings.read_settings(path)):
        lines += [
            "Claude Code is denied `runtab raise`, `approve` and the other commands that loosen a budget.",
            "To allow them, put `hook: {may_raise: true}` in runtab's settings, and install again.",
        ]
    lines += [
        f"It is also in {other}; uninstall one, or each step may count twice."
        for other in claude_settings.installed_in(Path.cwd())
        if other != path
    ]
    reply({"ok": True, "path": str(path), "changed": changed}, lines)


@command("uninstall")
@_scope_option
def uninstall(scope: str) -> None:
    """Take the hook out of Claude Code's settings, keeping all else in them."""
    path = claude_settings.settings_path(scope, Path.cwd())
    changed = claude_settings.uninstall(path)
    line = f"{'Removed the hook from' if changed else 'The hook is not in'} {path}"
    reply({"ok": True, "path": str(path), "changed": changed}, [line])


hook.add_command(install)
hook.add_command(uninstall)
COMMANDS = [exec_command, hook]
