"""What every API's reader shares: how to read counts, and how to make a spend of them."""

from collections.abc import Collection, Mapping
from typing import Any

from ledger.common.models import MOST_COUNT
from ledger.rules.budget.calls import Tokens

Json = Mapping[str, Any]
Options = dict[str, Any]  # of a spend

# A detail that has no price makes the cost unknown, and what the rest of the call cost becomes its floor.
UNEXPLAINED = "unexplained_tokens"

_STANDARD = ("", "auto", "default", "standard", "unspecified", "on_demand", "traffic_type_unspecified")
_ANYWHERE = (None, "", "global", "not_available")


class Unreadable(Exception):
    """The usage is missing, or is not in the shape that its API documents."""


def part(holder: Json, name: str) -> Json:
    value = holder.get(name) or {}
    if not isinstance(value, Mapping):
        raise Unreadable(name)
    return value


def parts(holder: Json, name: str) -> list[Json]:
    values = holder.get(name) or []
    if not isinstance(values, list) or not all(isinstance(value, Mapping) for value in values):
        raise Unreadable(name)
    return values


def count(holder: Json, name: str, *, required: bool = False) -> int:
    value = holder.get(name)
    if value is None and not required:
        return 0
    if type(value) is not int or not 0 <= value <= MOST_COUNT:
        raise Unreadable(name)
    return value


def name_of(value: object) -> str | None:
    """A model or an id, if it is one that a spend can hold."""
    return value if isinstance(value, str) and value.strip() and len(value) < 190 and value.isprintable() else None


def unread(usage: Json, known: Collection[str]) -> dict[str, int]:
    """The counts, at any depth, that the reader does not know. Each may be billed."""
    found: dict[str, int] = {}
    for name, value in usage.items():
        if name in known or not value:
            continue
        if isinstance(value, Mapping):
            found |= unread(value, known)
        elif type(value) is int:
            found[name] = count(usage, name)
    return found


def tier_of(*labels: object) -> str:
    """Empty for the standard tier. Two other tiers at once make a name that has no price."""
    names = (str(getattr(label, "value", label) or "").lower().removeprefix("on_demand_") for label in labels)
    return "+".join(dict.fromkeys(name for name in names if name not in _STANDARD))


def spend(
    model: object, tokens: Tokens, detail: Mapping[str, int], tier: str, region: object = None, *, whole: bool = True
) -> Options:
    """Counts that are not `whole`, such as those of a stream that was cut, give the floor of an unknown cost."""
    if min(tokens) < 0:
        raise Unreadable("more tokens were cached than sent")
    if region != "us" and region not in _ANYWHERE:
        detail = {**detail, "regional_requests": 1}
    name = name_of(model)
    options = {
        "model": name,
        "unknown_cost": not (whole and name and tokens.total),  # a relay that does not count reports zeros
        "cache_read_tokens": tokens.cache_read,
        "cache_write_tokens": tokens.cache_write,
        "cache_write_1h_tokens": tokens.cache_write_1h,
        "web_searches": tokens.web_searches,
        "tier": tier,
        "us_only": region == "us",
        "detail": {kind: int(number) for kind, number in detail.items() if number},
    }
    given = {option: value for option, value in options.items() if value}
    if options["unknown_cost"]:
        given["at_least"] = 0  # asks for the tokens' price as the floor
    return {"input_tokens": tokens.input, "output_tokens": tokens.output, **given}
