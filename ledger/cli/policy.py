"""`runtab policy …`."""

from pathlib import Path
from typing import Any

import click

from ledger.audit.backtest import Backtest, backtest
from ledger.cli.common import EXISTING_FILE, chosen_trees, command, open_client, reply, run_argument
from ledger.cli.options import build, options_from
from ledger.cli.record import execute
from ledger.config.settings import lint_policy, load_policy, located, read_policy_file
from ledger.rules.budget.commands import ApplyPolicy
from ledger.rules.policy.paths import all_paths
from ledger.views.descriptions import counted
from ledger.views.tables import Table
from ledger.views.totals import total_between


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
    table = Table("fields", "", ("path", "type", "meaning"), rows, most_shown=None)
    reply({"ok": True, "fields": table.records()}, table.lines())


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


def _hit_lines(result: Backtest) -> list[str]:
    rows = [(rule.rule_id, rule.verdict, rule.mode, rule.hits, rule.runs) for rule in result.rules]
    columns = "rule", "verdict", "mode", "hits", "runs"
    return Table("rules", counted(result.checks, "check"), columns, rows, most_shown=None).lines()


def _stop_lines(result: Backtest) -> list[str]:
    if not result.runs:
        return ["It would have stopped no check that was allowed. Only enforced rules stop a run."]
    rows = []
    for stop in result.runs:
        after = total_between(stop.spent_after_at_least, stop.spent_after_at_most, stop.run)
        rows.append((stop.run, str(stop.seq), stop.decision, ", ".join(stop.rules), after))
    title = f"It would have stopped {counted(len(result.runs), 'run')}"
    return Table("runs", title, ("run", "at_seq", "with", "by", "spent_after_that"), rows, most_shown=None).lines()


policy = click.Group(
    "policy",
    [lint, fields, apply, backtest_command, hits],
    help="Check a policy, put it in force, or try it on history.",
)
COMMANDS = [policy]
