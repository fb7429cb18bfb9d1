"""`runtab cost`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from ledger.cli.common import command, reply
from ledger.common.money import cost_text, dollars, format_money
from ledger.common.text import columns
from ledger.system.environment import project_folder
from ledger.transcripts.costing import Costing, ModelCost, cost_of_transcripts


@command("cost")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(resolve_path=True, path_type=Path))
def cost(paths: tuple[Path, ...]) -> None:
    """Price transcripts, or folders of them, with their subagents. Needs no ledger.

    \b
      runtab cost ~/.claude/projects
    """
    costing = cost_of_transcripts(paths, project_folder(Path.cwd()))
    known = not costing.unknown
    answer = {
        "ok": True,
        "known": known,
        "cost": format_money(costing.at_least) if known else None,
        "at_least": format_money(costing.at_least),
        "unattributed": format_money(costing.unattributed),
        "unknown": [gap._asdict() for gap in costing.unknown],
        "models": {name: _model_answer(model) for name, model in costing.models.items()},
    }
    reply(answer, _lines(costing))


def _model_answer(model: ModelCost) -> dict[str, Any]:
    return _counts(model) | {"cost": format_money(model.at_least) if model.known else None}


def _counts(model: ModelCost) -> dict[str, Any]:
    tokens = model.tokens
    return {
        "calls": model.calls,
        "input": tokens.input,
        "output": tokens.output,
        "cache_read": tokens.cache_read,
        "cache_write": tokens.cache_write + tokens.cache_write_1h,
    }


def _lines(costing: Costing) -> Iterator[str]:
    rows = [
        (name, *(f"{count:,}" for count in _counts(model).values()), cost_text(model.at_least, model.known))
        for name, model in costing.models.items()
    ]
    if costing.unattributed:
        rows.append(("only in the agent's own total", *[""] * 5, dollars(costing.unattributed)))
    if rows:
        header = "model", "calls", "input", "output", "cache read", "cache write", "cost"
        yield from [*columns([header, *rows], right=range(1, 6)), ""]
    yield f"Total: {cost_text(costing.at_least, not costing.unknown)}"
    yield from (f"  {gap.reason}" for gap in costing.unknown)


COMMANDS = [cost]
