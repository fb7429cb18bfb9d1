"""The parts of the docs that are made from the code. `scripts/docs` puts them in place."""

from collections.abc import Iterable, Iterator, Sequence

import click

from ledger.cli.root import SECTIONS, runtab
from ledger.rules.access.roles import ACTIONS, ROLES
from ledger.rules.budget.events import EVENTS
from ledger.rules.policy.paths import all_paths
from projections.schema import TABLES

COMMON_OPTIONS = ("--store", "--json", "--help", "--by NAME", "--key")


def commands() -> None:
    root = click.Context(runtab, info_name="runtab")
    for title, part in SECTIONS.items():
        print(f"\n## {title}")
        for name in " ".join(part.values()).split():
            for context in _with_subcommands(root, name):
                _command(context)


def policy_fields() -> None:
    _table(("Path", "Type", "Meaning"), [(f"`{p.name}`", p.type_text, p.meaning) for p in all_paths().values()])


def events() -> None:
    rows = []
    for name, event in EVENTS.items():
        fields = {field.serialization_alias or key: field for key, field in event.model_fields.items()}
        command = f"`{fields['command'].annotation.op}`" if "command" in fields else "follows another"
        rows.append((f"`{name}`", command, _code(key for key in fields if key not in ("command", "given"))))
    _table(("Type", "Command", "Its own fields in `data`"), rows)


def roles() -> None:
    reach = {"own": "own", "all": "yes", None: ""}
    rows = [
        (text.capitalize(), *(reach[may.get(action)] for may in ROLES.values())) for action, text in ACTIONS.items()
    ]
    _table(("Action", *(f"`{role}`" for role in ROLES)), rows)


def tables() -> None:
    _table(("Table", "A row is", "Columns"), [(f"`{n}`", t.about, _code(t.columns)) for n, t in TABLES.items()])


def _with_subcommands(parent: click.Context, name: str) -> Iterator[click.Context]:
    command = parent.command.get_command(parent, name)
    yield (context := click.Context(command, parent, name))
    for subcommand in getattr(command, "commands", ()):
        yield from _with_subcommands(context, subcommand)


def _command(context: click.Context) -> None:
    command = context.command
    arguments = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
    print(f"\n### `{' '.join([context.command_path, *arguments])}`\n")
    print(" ".join(command.help.partition("\b")[0].split()))
    options = [option.get_help_record(context) for option in command.params if isinstance(option, click.Option)]
    if rows := [
        (f"`{usage}`", " ".join(text.split())) for usage, text in options if not usage.startswith(COMMON_OPTIONS)
    ]:
        print()
        _table(("Option", "Meaning"), rows)


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |")
