"""The paths that a rule may name, read off the models in `fields`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import inspect

from ledger.rules.policy import fields
from ledger.rules.policy.rules import LABELS


class Path(NamedTuple):
    """`span` is a number's whole range; `seen` is the part of it that a rule can meet. `None` is no end."""

    name: str
    kind: type
    nullable: bool
    meaning: str
    span: tuple[int | None, int | None] = (None, None)
    seen: tuple[int | None, int | None] = (None, None)
    choices: tuple[Any, ...] = ()

    def spans(self, number: int) -> bool:
        low, high = self.span
        return (low is None or number >= low) and (high is None or number <= high)

    @property
    def type_text(self) -> str:
        low, high = self.span
        text = ", ".join(self.choices) or {bool: "boolean", int: "integer", str: "text"}[self.kind]
        if low is not None:
            text += f" ≥ {low}" if high is None else f" {low}–{high}"
        return f"{text} or null" if self.nullable else text


def all_paths() -> dict[str, Path]:
    return {path.name: path for path in _walk(inspect.type_info(fields.Facts), "", "", nullable=False, extra={})}


def find_path(paths: dict[str, Path], name: str) -> Path | None:
    return paths.get(f"{LABELS}<name>" if name.startswith(LABELS) and name != LABELS else name)


def _walk(info: inspect.Type, name: str, meaning: str, *, nullable: bool, extra: dict[str, Any]) -> Iterator[Path]:
    match info:
        case inspect.StructType():
            for field in info.fields:
                yield from _walk(field.type, f"{name}.{field.name}".lstrip("."), "", nullable=False, extra={})
        case inspect.Metadata():
            meaning = (info.extra_json_schema or {}).get("description", meaning)
            yield from _walk(info.type, name, meaning, nullable=nullable, extra=extra | (info.extra or {}))
        case inspect.UnionType():
            (value,) = (member for member in info.types if not isinstance(member, inspect.NoneType))
            yield from _walk(value, name, meaning, nullable=True, extra=extra)
        case inspect.DictType():
            yield from _walk(info.value_type, f"{name}.<name>", meaning, nullable=True, extra=extra)
        case inspect.IntType():
            yield Path(name, int, nullable, meaning, (info.ge, info.le), extra.get("seen", (info.ge, info.le)))
        case inspect.LiteralType():
            yield Path(name, str, nullable, meaning, choices=info.values)
        case inspect.BoolType():
            yield Path(name, bool, nullable, meaning)
        case inspect.StrType():
            yield Path(name, str, nullable, meaning)
        case _:
            raise TypeError(f"{name} has a type that rules cannot compare")
