"""`runtab policy …`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from ledger.audit.backtest import Backtest, backtest
from ledger.cli.common import EXISTING_FILE, chosen_trees, command, open_client, reply, run_argument
from ledger.cli.options import build, options_from
from ledger.cli.record import execute
from ledger.common.money import dollars
from ledger.common.text import columns
from ledger.config.settings import lint_policy, load_policy, located, read_policy_file
from ledger.rules.budget.commands import ApplyPolicy
from ledger.rules.policy.paths import all_paths
from ledger.views.descriptions import counted


@command("lint")
@click.argument("file", type=EXISTING_FILE)
def lint(file: Path) -> None:
    """Report every problem in a policy file, dead rules included. Exits 1 if there is any."""
    policy, found = lint_policy(read_policy_file(file))
    problems = [{"file": str(file), "line": line, "message": message} for line, message in found]
    clean = f"{file}: no problems; {counted(len(policy.rules), 'rule')} with the baseline"
    reply({"ok": not found, "problems": problems}, located(file, found).split("\n") if found else [clean])
    click.get_current_context().exit(1 if found else 0)


@command("fields")
def fields() -> None:
    """List every path that a rule can read."""
    rows = [(path.name, path.type_text, path.meaning) for path in all_paths().values()]
    listed = [{"path": name, "type": kind, "meaning": meaning} for name, kind, meaning in rows]
    reply({"ok": True, "fields": listed}, columns(rows))


@command("apply", help=ApplyPolicy.__doc__)
@run_argument
@options_from(ApplyPolicy)
def apply(**options: Any) -> None:
    execute(build(ApplyPolicy, options))


@command("backtest")
@click.argument("file", type=EXISTING_FILE)
@click.argument("run", required=False)
def backtest_command(file: Path, run: str | None) -> None:
    """Try a policy on the recorded checks: what would have hit, and what it would have stopped. Writes nothing."""
    client = open_client()
    result = backtest(client.log, chosen_trees(client, run), load_policy(read_policy_file(file)))
    reply(result, [*_hit_lines(result), "", *_stop_lines(result)])


@command("hits")
@click.argument("run", required=False)
def hits(run: str | None) -> None:
    """Count how often each rule in force has hit."""
    client = open_client()
    result = backtest(client.log, chosen_trees(client, run))
    reply(result.model_dump(mode="json", exclude={"runs"}), _hit_lines(result))


def _hit_lines(result: Backtest) -> Iterator[str]:
    yield f"{counted(result.checks, 'check')}"
    rows = [(rule.rule_id, rule.verdict, rule.mode, f"{rule.hits:,}", f"{rule.runs:,}") for rule in result.rules]
    yield from columns([("rule", "verdict", "mode", "hits", "runs"), *rows] if rows else [], right={3, 4}, indent="  ")


def _stop_lines(result: Backtest) -> Iterator[str]:
    if not result.runs:
        yield "It would have stopped no check that was allowed. Only enforced rules stop a run."
        return
    yield f"It would have stopped {counted(len(result.runs), 'run')}"
    rows = [
        (s.run, s.seq, s.decision, ", ".join(s.rules), dollars(s.spent_after_at_least, s.spent_after_at_most))
        for s in result.runs
    ]
    yield from columns([("run", "at seq", "with", "by", "spent after that"), *rows], right={1}, indent="  ")


policy = click.Group(
    "policy",
    [lint, fields, apply, backtest_command, hits],
    help="Check a policy, put it in force, or try it on history.",
)
COMMANDS = [policy]
