"""The pydantic base and field types of all that crosses a boundary: commands, events, settings and answers."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, PlainValidator, ValidationError

from ledger.common.errors import InvalidInput, did_you_mean
from ledger.common.money import format_money, parse_money
from ledger.common.text import path_as_text

MOST_COUNT = 10**12
LONGEST_NAME = 200
LONGEST_TEXT = 4096


class Model(BaseModel):
    # Schemas are built on first use: a hook process needs only a few of them.
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, serialize_by_alias=True, validate_by_name=True
    )

    def check_input(self) -> None:
        """Refuses fields that make no sense together. It applies to input only, so it may grow stricter."""


def stored_as(key: str, default: Any = ...) -> Any:
    """A field whose key in the log is not its name in the code."""
    return Field(default, validation_alias=key, serialization_alias=key)


def _no_bool(value: object) -> object:
    if isinstance(value, bool) or (isinstance(value, Decimal) and abs(value.adjusted()) > 18):
        raise ValueError(f"expected a whole number from 0 to {MOST_COUNT:,}")
    return value


def _typed_text(value: object) -> object:
    """Text without the space around it. A spec given as the number 128, or a path object, is text too."""
    if isinstance(value, str):
        return value.strip()
    return str(value) if type(value) is int or hasattr(value, "__fspath__") else value


def _typed_path(value: object) -> object:
    return path_as_text(text) if isinstance(text := _typed_text(value), str) else value


def _keyed(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        defaults = value._field_defaults
        return {key: _keyed(item) for key, item in value._asdict().items() if item != defaults.get(key, ...)}
    return format_money(value) if isinstance(value, Decimal) else value


# Writes a named tuple as a JSON object, so that the log can be read without the code.
KEYED = PlainSerializer(_keyed, when_used="json")

_MONEY_TEXT = PlainSerializer(format_money, when_used="json")
Money = Annotated[Decimal, PlainValidator(parse_money), _MONEY_TEXT]  # as given by a user
Dollars = Annotated[Decimal, Field(ge=0), _MONEY_TEXT]  # as computed: a sum may pass the bound on input
Difference = Annotated[Decimal, _MONEY_TEXT]  # a correction can make it negative
Count = Annotated[int, Field(ge=0, le=MOST_COUNT), BeforeValidator(_no_bool)]
Name = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME, pattern=r"^\P{Cc}*$"), BeforeValidator(_typed_text)]
Text = Annotated[str, Field(min_length=1, max_length=LONGEST_TEXT, pattern=r"^[^\x00]*$"), BeforeValidator(_typed_text)]
PathText = Annotated[Text, BeforeValidator(_typed_path)]

M = TypeVar("M", bound=Model)


def validate(model: type[M], data: Mapping[str, object]) -> M:
    try:
        parsed: M = model.__pydantic_validator__.validate_python(data)
    except ValidationError as error:
        raise InvalidInput("; ".join(text for _, text in problems(error, model))) from None
    parsed.check_input()
    return parsed


def problems(error: ValidationError, *models: type[BaseModel]) -> list[tuple[tuple[int | str, ...], str]]:
    """Each problem's place in the data and its description. `models` hold the keys to suggest."""
    keys = [key for model in models for key in model.model_fields]
    found = []
    for problem in error.errors():
        place = ".".join(str(step)[:LONGEST_NAME] for step in problem["loc"])
        match problem["type"]:
            case "extra_forbidden":
                key = problem["loc"][-1]
                text = (
                    f"unknown key {place!r}{' here; check its indentation' if key in keys else did_you_mean(key, keys)}"
                )
            case "missing":
                text = f"{place} is required"
            case kind:
                said = _PLAIN_WORDS.get(kind) or problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
                text = f"{place}: {said}" if place else said
        found.append((problem["loc"], text))
    return found


_PLAIN_WORDS = {
    "string_pattern_mismatch": "must not contain control characters",
    "string_too_short": "must not be empty",
    "model_type": "should be a mapping of keys to values",
    "dict_type": "should be a mapping of keys to values",
    "tuple_type": "should be a list",
    "int_parsing": "should be a whole number, in digits alone",
}
