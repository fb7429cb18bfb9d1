"""The root group. It loads each command by name, when it is asked for, and turns errors into messages."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module

import click

from ledger.cli.common import emit, json_option, store_option, wants_json, warn
from ledger.common.errors import RuntabError, did_you_mean

# In words that need none of the manual, unlike each command's own help.
EVERYDAY = {
    "loop": "Have an agent work through a plan, then test and review the work.",
    "exec": "Run a command under a budget, and end it if the budget runs out.",
    "status": "Show what a run has spent, and what it needs to go on.",
    "cost": "Show what your coding agents have cost. Needs no ledger.",
    "report": "Tell what happened in one run, or in all of them.",
    "raise": "Give a run more money or time.",
    "hook": "Put every Claude Code session under a budget.",
}
SECTIONS = {
    "See what agents have cost": {
        "ledger.cli.cost": "cost",
        "ledger.cli.backfill": "backfill",
        "ledger.cli.reconcile": "reconcile",
        "ledger.cli.prices": "prices",
    },
    "Put an agent under a budget": {
        "ledger.cli.loop": "loop",
        "ledger.cli.exec": "exec",
        "ledger.cli.hook": "hook",
        "ledger.cli.calibrate": "calibrate",
    },
    "Bound what many runs spend": {"ledger.cli.caps": "cap", "ledger.cli.freeze": "freeze unfreeze"},
    "Record, and ask": {
        "ledger.cli.record": "start ship plan progress spend read quota check release raise approve attest pause close",
        "ledger.cli.append": "append",
    },
    "Put the books right": {"ledger.cli.record": "correct", "ledger.cli.reprice": "reprice"},
    "Look": {
        "ledger.cli.status": "status",
        "ledger.cli.history": "history",
        "ledger.cli.reports": "runs report rebuild",
    },
    "Join a team": {"ledger.cli.login": "login logout key", "ledger.cli.connect": "connect disconnect"},
    "Serve a team": {
        "ledger.cli.serve": "serve",
        "ledger.cli.tokens": "token",
        "ledger.cli.notify": "notify",
        "ledger.cli.lost": "lost",
    },
    "Audit": {"ledger.cli.audit": "replay export import migrate keygen checkpoint", "ledger.cli.policy": "policy"},
}
MODULES = {name: module for part in SECTIONS.values() for module, names in part.items() for name in names.split()}


def _single_value_options(ctx: click.Context, args: list[str]) -> Iterator[str]:
    """Each use of one, in this command and the subcommands that follow it."""
    with suppress(click.UsageError):  # the real parse reports it
        _, rest, used = ctx.command.make_parser(ctx).parse_args(list(args))
        yield from (o.opts[0] for o in used if isinstance(o, click.Option) and not (o.multiple or o.is_flag))
        if rest and isinstance(ctx.command, click.Group) and (subcommand := ctx.command.get_command(ctx, rest[0])):
            yield from _single_value_options(click.Context(subcommand, ctx), rest[1:])


class Root(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for option, times in Counter(_single_value_options(ctx, args)).items():
            if times > 1:
                warn(f"runtab: warning: {option} was given {times} times, and only the last one counts")
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in MODULES:
            ctx.fail(f"there is no command {cmd_name!r}{did_you_mean(cmd_name, MODULES)}")
        commands: list[click.Command] = import_module(MODULES[cmd_name]).COMMANDS
        return next(command for command in commands if command.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Everyday commands"):
            formatter.write_dl(list(EVERYDAY.items()))
        groups = {title: " ".join(part.values()).split() for title, part in SECTIONS.items()}
        rest = [(title, ", ".join(name for name in names if name not in EVERYDAY)) for title, names in groups.items()]
        with formatter.section("More commands (runtab COMMAND --help explains each)"):
            formatter.write_dl(rest)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        click.Command.format_options(self, ctx, formatter)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except RuntabError as error:
            message, status = str(error), error.exit_status
        except BrokenPipeError:
            raise
        except OSError as error:
            message, status = f"{error.filename or 'input or output'}: {error.strerror}", 1
        warn(*(f"runtab: {line}" for line in message.split("\n")))
        if wants_json():
            with suppress(OSError):
                emit({"ok": False, "error": message})
        ctx.exit(status)


@click.group(
    cls=Root,
    epilog="Exit status: 0 done or allowed, 1 refused or failed, 2 invalid input, 3 blocked, 4 approval needed.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="runtab")
@store_option
@json_option
def runtab() -> None:
    """A budget ledger for unattended agent runs.

    \b
      runtab loop specs/001-search --test "make test" --max-cost 60
      runtab report --since 12h
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(encoding="utf-8")
    try:
        runtab(prog_name="runtab")
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # already reported, or a closed pipe; Python would say so again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
