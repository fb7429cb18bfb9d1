"""What every API's reader shares: how to read counts, and how to make a spend of them."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Annotated, Any

from msgspec import Meta

from ledger.rules.budget.calls import ObservedCall, Tokens

MOST_COUNT = 10**12

# An answer or a line that breaks these bounds is unreadable.
Count = Annotated[int, Meta(ge=0, le=MOST_COUNT)]
Id = Annotated[str, Meta(max_length=300)]
Json = Mapping[str, Any]
Options = dict[str, Any]  # of a spend

# A detail that has no price makes the cost unknown, and what the rest of the call cost becomes its floor.
UNEXPLAINED = "unexplained_tokens"

# Hosts put these among their counts. They say how long a call took or what it cost, and are not themselves billed.
_NO_COUNT = re.compile(
    r"(queue|prompt|completion|total|start|end)_time|(total|load|(prompt_)?eval)_duration|time_(to_first|per_output)_token"
    r"|\w*latency\w*|\w+_per_sec(ond)?\w*|cost|cost_details|cost_in_usd_ticks"
)

UNSTATED_REGIONS = None, "", "not_available"
_PRICED_REGIONS = *UNSTATED_REGIONS, "global", "us"


class Unreadable(ValueError):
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


def snake_case(holder: Json) -> Json:
    return {_snake(name): value for name, value in holder.items()}


@lru_cache(maxsize=256)
def _snake(name: str) -> str:
    return re.sub(r"(?=[A-Z])", "_", name).lower()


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
        if name in known or not value or _NO_COUNT.fullmatch(name):
            continue
        if isinstance(value, Mapping):
            found |= unread(value, known)
        elif type(value) is int:
            found[name] = count(usage, name)
    return found


def split_prompt(prompt: int, output: int, read: int, written: int = 0, searches: int = 0, hour: int = 0) -> Tokens:
    """For a count of the prompt that includes the cached tokens. `written` includes those written for an hour."""
    if read + written > prompt:
        raise Unreadable("more tokens were cached than sent")
    return Tokens(prompt - read - written, output, read, max(0, written - hour), hour, searches)


def observed(
    model: object, tokens: Tokens, detail: Mapping[str, int] | None, tier: str, region: object = None, at: str = ""
) -> ObservedCall:
    details = {kind: int(number) for kind, number in detail.items() if number} if detail else None
    if region not in _PRICED_REGIONS:
        details = (details or {}) | {f"requests_in_{region}": 1}
    return ObservedCall(model if isinstance(model, str) else "", at, tokens, tier, region == "us", details or None)


def spend(call: ObservedCall, *, whole: bool = True) -> Options:
    """Counts that are not `whole`, such as those of a stream that was cut, give the floor of an unknown cost."""
    name, tokens = name_of(call.model), call.tokens
    options = {
        "model": name,
        "unknown_cost": not (whole and name and tokens.total),  # a relay that does not count reports zeros
        "cache_read_tokens": tokens.cache_read,
        "cache_write_tokens": tokens.cache_write,
        "cache_write_1h_tokens": tokens.cache_write_1h,
        "web_searches": tokens.web_searches,
        "tier": call.mode,
        "us_only": call.us_only,
        "detail": {name_of(kind) or UNEXPLAINED: number for kind, number in (call.details or {}).items()},
    }
    given = {option: value for option, value in options.items() if value}
    if options["unknown_cost"]:
        given["at_least"] = 0  # asks for the tokens' price as the floor
    return {"input_tokens": tokens.input, "output_tokens": tokens.output, **given}
