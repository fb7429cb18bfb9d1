"""Command-line options, generated from the command models so that the two cannot drift apart."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeVar, get_args, get_origin

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from ledger.common.models import Model, validate
from ledger.rules.budget.commands import StatusQuery

F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M", bound=Model)

_LAST = ("by", "key")
_METAVARS = {
    **dict.fromkeys(("file", "criteria_file", "policy", "transcript"), "PATH"),
    **dict.fromkeys(("reason", "outcome"), "TEXT"),
    **dict.fromkeys(("call_id", "session", "hold", "renew", "rule", "total_of"), "ID"),
    **dict.fromkeys(("quota", "used"), "PERCENT"),
    "label": "NAME=VALUE",
    **dict.fromkeys(("resolves", "seen"), "SEQ"),
    "detail": "NAME=N",
    "parent": "RUN",
    "key": "KEY",
    "timezone": "ZONE",
    "each": "user|repo|label:NAME",
    "value": "VALUE",
}
_TYPES = {"Decimal": "USD", "int": "N", "AwareDatetime": "TIME"}


def options_from(model: type[BaseModel], names: Iterable[str] | None = None) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for name in sorted(names or model.model_fields, key=lambda name: name in _LAST)[::-1]:
            if name != "run":
                function = click.option(f"--{name.replace('_', '-')}", **_settings(name, model))(function)
        return function

    return decorate


def build(model: type[M], options: Mapping[str, Any]) -> M:
    return validate(model, {name: value for name, value in options.items() if value not in (None, False, ())})


def _settings(name: str, model: type[BaseModel]) -> dict[str, Any]:
    field = model.model_fields[name]
    if field.annotation is bool:
        return {"is_flag": True, "help": field.description}
    repeats = get_origin(field.annotation) in (tuple, dict)
    return {
        "metavar": "SEQ|TIME" if model is StatusQuery else _METAVARS.get(name) or _metavar(field),
        "multiple": repeats,
        "required": field.is_required(),
        "help": f"{field.description} Repeatable." if repeats else field.description,
    }


def _metavar(field: FieldInfo) -> str:
    kind = field.annotation
    while get_args(kind) and get_origin(kind) is not Literal:
        kind = get_args(kind)[0]
    return "|".join(get_args(kind)) or _TYPES.get(getattr(kind, "__name__", ""), "NAME")
