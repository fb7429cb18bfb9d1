"""The parts of the docs that are made from the code. `scripts/docs` puts them in place."""

import inspect
import re
from collections.abc import Iterable, Iterator, Sequence
from pkgutil import resolve_name
from typing import Any, get_args

import click
from pydantic import BaseModel

from ledger import Hold, Ledger, Run
from ledger.cli.root import SECTIONS, runtab
from ledger.config.ci import CiSettings
from ledger.config.oidc import OidcSettings
from ledger.config.settings import BASELINE, PolicyFile, Settings, load_policy
from ledger.engine.requests import ANSWERS
from ledger.providers.registry import APIS
from ledger.rules.access.roles import ACTIONS, ROLES
from ledger.rules.budget.events import EVENTS
from ledger.rules.budget.limits import FLOORS, FORMULA, LEAST_GRACE
from ledger.rules.policy.paths import all_paths
from ledger.service.openapi import document
from projections.schema import TABLES

COMMON_OPTIONS = ("--store", "--json", "--help", "--by NAME", "--key")
# A command on the left only names the options that it has from the one on the right.
BUILDS_ON = {"loop": "exec", "exec": "start"}

BYTES = "bytes"
# What is limited, how to write the limit, and the constant that holds it.
SIZES = {
    "Everywhere": [
        ("A name, key or id", "{} characters", "ledger.common.models:LONGEST_NAME"),
        ("A reason, outcome, label value or path", "{} characters", "ledger.common.models:LONGEST_TEXT"),
        ("An amount of money", "${}", "ledger.common.money:MOST"),
        ("A count, such as of tokens", "{}", "ledger.common.models:MOST_COUNT"),
        ("Repeats of one option", "{}", "ledger.rules.budget.commands:MOST_REPEATS"),
        ("The labels of a run", "{}", "ledger.rules.budget.decide:MOST_LABELS"),
        ("The text of those labels", "{} characters", "ledger.rules.budget.decide:MOST_LABEL_TEXT"),
        ("A settings or policy file", BYTES, "ledger.system.files:LARGEST_YAML"),
        ("Its nesting", "{} levels", "ledger.common.yaml_document:DEEPEST"),
        ("Its YAML nodes, with aliases expanded", "{}", "ledger.common.yaml_document:MOST_NODES"),
        ("A policy, with aliases expanded", BYTES, "ledger.config.settings:LARGEST_EXPANDED"),
        ("The rules of a policy", "{}", "ledger.rules.policy.lint:MOST_RULES"),
        ("A plan's file", BYTES, "ledger.config.plans.counting:LARGEST_PLAN"),
        ("The tasks of a followed plan", "{}", "ledger.rules.budget.events:MOST_FOLLOWED"),
        ("A command in JSON", BYTES, "ledger.engine.requests:LONGEST_LINE"),
        ("Its keys", "{}", "ledger.engine.requests:MOST_KEYS"),
        ("An overlong line that `append` skips, before it gives up", BYTES, "ledger.cli.append:LONGEST_SKIPPED"),
        ("The hook's input", BYTES, "ledger.runners.hook.resident.client:LARGEST_EVENT"),
        ("A line of a transcript", BYTES, "ledger.transcripts.reader:LONGEST_LINE"),
        ("A request to the gateway", BYTES, "ledger.gateway.encodings:LARGEST_BODY"),
        ("Its JSON values", "{}", "ledger.providers.fields:MOST_VALUES"),
        ("The expansion of a large compressed request", "{} times", "ledger.gateway.encodings:MOST_EXPANSION"),
        ("A checkpoint", BYTES, "ledger.audit.checkpoint:LARGEST_CHECKPOINT"),
        ("A line of a bundle", BYTES, "ledger.audit.bundle:LONGEST_LINE"),
        ("Lines in a row that are not events, in a bundle", "{}", "ledger.audit.bundle:MOST_STRAY_LINES"),
        ("A file of a bill", BYTES, "projections.invoices.files:LARGEST"),
    ],
    "Under the service": [
        ("A request's URL and headers", BYTES, "ledger.service.server:LONGEST_HEAD"),
        ("A form on the pages", BYTES, "ledger.service.pages.signin:LARGEST_FORM"),
        ("A bundle to import", BYTES, "ledger.audit.bundle:LARGEST_SENT"),
        ("One request from runtab's client", BYTES, "ledger.engine.wire:LARGEST_SUBMISSION"),
        ("Its commands", "{}", "ledger.engine.wire:MOST_COMMANDS"),
        ("Its JSON values", "{}", "ledger.engine.wire:MOST_VALUES"),
        ("Its JSON lists and objects", "{}", "ledger.engine.wire:MOST_NESTED"),
        ("The gaps of one transcript", "{}", "ledger.engine.sent:MOST_GAPS"),
        ("The models of one transcript", "{}", "ledger.engine.sent:MOST_MODELS"),
        ("An id, model or tier in a transcript", "{} characters", "ledger.engine.sent:LONGEST_ID"),
        ("The unsettled holds and leases of one token in a tree", "{}", "ledger.rules.access.quotas:MOST_HOLDS"),
        ("The unknown costs of a tree", "{}", "ledger.rules.access.quotas:MOST_UNKNOWNS"),
        ("The transcripts of a tree", "{}", "ledger.rules.access.quotas:MOST_TRANSCRIPTS"),
        ("The runs of a tree", "{}", "ledger.rules.access.quotas:MOST_RUNS"),
        ("The parts of a tree", "{}", "ledger.rules.access.quotas:MOST_PARTS"),
        ("The mandatory checks of a tree", "{}", "ledger.rules.access.quotas:MOST_CHECKS"),
    ],
}


def commands() -> None:
    root = click.Context(runtab, info_name="runtab")
    for title, part in SECTIONS.items():
        print(f"\n## {title}")
        for name in " ".join(part.values()).split():
            for context in _with_subcommands(root, name):
                _command(context)


def settings() -> None:
    each_api = rf"gateway\.({'|'.join(APIS)})\."
    rows = {re.sub(each_api, "gateway.API.", name): meaning for name, meaning in _settings(Settings, "")}
    _table(("Setting", "Meaning"), rows.items())


def ci_rules() -> None:
    _table(("Key", "Meaning"), _settings(CiSettings, ""))


def oidc() -> None:
    _table(("Setting", "Meaning"), _settings(OidcSettings, "oidc."))


def limits() -> None:
    rows = []
    for name, floor in FLOORS.named().items():
        formula = "{:f} + {:f} \N{MULTIPLICATION SIGN} T + {:f} \N{MULTIPLICATION SIGN} C"
        planned = formula.format(*FORMULA[name]) if name in FORMULA else ""
        rows.append((f"`{name}`", str(floor or "uncapped"), planned, str(LEAST_GRACE.get(name, ""))))
    _table(("Limit", "Floor", "With a plan", "Least grace"), rows)


def sizes() -> None:
    for title, rows in SIZES.items():
        print(f"\n## {title}\n")
        _table(("Input", "At most"), [(what, _size(form, resolve_name(name))) for what, form, name in rows])


def ops() -> None:
    answers = dict.fromkeys(ANSWERS.values())
    rows = [(_code(op for op in ANSWERS if ANSWERS[op] is kind), f"`{kind.__name__}`") for kind in answers]
    _table(("`op`", "Answer"), rows)


def answers() -> None:
    kinds, rows = list(dict.fromkeys(ANSWERS.values())), []
    for kind in kinds:  # which grows, as answers turn out to have others inside them
        keys = []
        for key, field in kind.model_fields.items():
            inner = _model_in(field.annotation)
            kinds += [inner] if inner and inner not in kinds else []
            keys.append(f"`{field.serialization_alias or key}`" + (f" ({inner.__name__})" if inner else ""))
        rows.append((kind.__name__, ", ".join(keys)))
    _table(("Answer", "Keys"), rows)


def methods() -> None:
    rows = [
        (f"`{kind.__name__}.{name}`", " ".join((inspect.getdoc(method) or "").split()))
        for kind in (Ledger, Run, Hold)
        for name, method in vars(kind).items()
        if inspect.isfunction(method) and not name.startswith("_")
    ]
    _table(("Method", "What it does"), rows)


def routes() -> None:
    rows = []
    for path, verbs in document()["paths"].items():
        for verb, route in verbs.items():
            rows.append((f"`{verb.upper()} {path}`", "", f"**{route['summary']}.**"))
            rows += [("", status, answer["description"]) for status, answer in route["responses"].items()]
    _table(("Route", "Status", "Meaning"), rows)


def baseline() -> None:
    rules = load_policy(PolicyFile(str(BASELINE), "")).rules
    rows = [(f"`{rule.rule_id}`", rule.message, f"`{rule.verdict}`", rule.mode) for rule in rules]
    _table(("Rule", "Hits when", "Verdict", "Mode"), rows)


def policy_fields() -> None:
    _table(("Path", "Type", "Meaning"), [(f"`{p.name}`", p.type_text, p.meaning) for p in all_paths().values()])


def events() -> None:
    rows = []
    for name, event in EVENTS.items():
        fields = {field.serialization_alias or key: field for key, field in event.model_fields.items()}
        kind = fields["command"].annotation if "command" in fields else None
        command = _code(each.op for each in get_args(kind) or [kind]) if kind else "follows another"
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
    context = click.Context(command, parent, name)
    if getattr(command, "invoke_without_command", True):  # a mere group has nothing to look up
        yield context
    for subcommand in getattr(command, "commands", ()):
        yield from _with_subcommands(context, subcommand)


def _command(context: click.Context) -> None:
    command = context.command
    arguments = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
    print(f"\n### `{' '.join([context.command_path, *arguments])}`\n")
    print(" ".join(command.help.partition("\b")[0].split()))
    rows, shared = _options(context), []
    if base := BUILDS_ON.get(context.info_name):
        shared = [row for row in _options(next(_with_subcommands(context.parent, base))) if row in rows]
    if own := [(f"`{usage}`", text) for usage, text in rows if (usage, text) not in shared]:
        print()
        _table(("Option", "Meaning"), own)
    if shared:
        print(f"\nIt also takes these options of `{base}`: {_code(usage.split()[0] for usage, _ in shared)}.")


def _options(context: click.Context) -> list[tuple[str, str]]:
    records = [option.get_help_record(context) for option in context.command.params if isinstance(option, click.Option)]
    return [(usage, " ".join(text.split())) for usage, text in records if not usage.startswith(COMMON_OPTIONS)]


def _settings(section: type[BaseModel], prefix: str) -> Iterator[tuple[str, str]]:
    """A setting with no description of its own is a section, and its settings are listed instead."""
    for key, field in section.model_fields.items():
        if field.description:
            default = f" Default: `{str(field.default).lower()}`." if isinstance(field.default, bool | str) else ""
            yield f"`{prefix}{key}`", field.description + default
        else:
            yield from _settings(field.annotation, f"{prefix}{key}.")


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if inspect.isclass(annotation) and not get_args(annotation) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _size(form: str, most: int) -> str:
    if form != BYTES:
        return form.format(f"{most:,}")
    power = (most.bit_length() - 1) // 10
    return f"{most / 1024**power:g} {('bytes', 'KiB', 'MiB', 'GiB')[power]}"


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |")
