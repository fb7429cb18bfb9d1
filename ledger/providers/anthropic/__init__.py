"""Anthropic."""

import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from ledger.providers.provider import Api, Provider, Routes, for_status

if TYPE_CHECKING:
    from ledger.providers.bills import BillFormats
    from ledger.rules.budget.quota import QuotaReadings

_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    500: "api_error",
    504: "timeout_error",
}


def _routes() -> Routes:
    from ledger.providers.anthropic.messages import Messages

    return {
        "POST /v1/messages": Messages,
        "POST /v1/messages/count_tokens": None,
        r"GET /v1/models(/\w[\w.:@-]*)?": None,
    }


def _spends(answer: Mapping[str, Any]) -> dict[str, dict[str, Any]] | None:
    from ledger.providers.anthropic.usage import spends

    return spends(answer)


def _tool_fees(tools: Collection[str]) -> Mapping[str, int]:
    from ledger.providers.anthropic.usage import tool_fees

    return tool_fees(tools)


def _bills() -> "BillFormats":
    from ledger.providers.anthropic.bills import FORMATS

    return FORMATS


def _error(status: int, message: str) -> object:
    return {"type": "error", "error": {"type": for_status(_ERRORS, status), "message": message}}


def _quota(headers: Mapping[str, str]) -> "QuotaReadings":
    from ledger.rules.budget.quota import reading_of

    def figures(window: str) -> list[str | None]:
        return [headers.get(f"anthropic-ratelimit-unified-{window}-{name}") for name in ("utilization", "reset")]

    return reading_of("five_hour", *figures("5h"), whole=1) + reading_of("week", *figures("7d"), whole=1)


def _common_name(name: str) -> str:
    """`claude-haiku-3.5` and `claude-3-5-haiku` are both `claude-haiku-3-5`."""
    if not (found := re.fullmatch(r"claude((?:-\d+)*)-([a-z]+)((?:-\d+)*)(.*)", name.replace(".", "-"))):
        return name
    before, family, after, rest = found.groups()
    return f"claude-{family}{(before + after).removesuffix('-0')}{rest}"


API = Api(
    name="anthropic",
    url="https://api.anthropic.com",
    url_variables=("ANTHROPIC_BASE_URL",),
    routes=_routes,
    version_headers=("anthropic-beta", "anthropic-version"),
    error=_error,
    quota=_quota,
    key_header="x-api-key",
    key_variables=("ANTHROPIC_API_KEY",),
    bearer_variable="ANTHROPIC_AUTH_TOKEN",
    key_words=("ANTHROPIC", "CLAUDE"),
    key_prefix="sk-",
    secret_variables=("ANTHROPIC_CUSTOM_HEADERS",),
)
PROVIDER = Provider(
    name="anthropic",
    title="Anthropic",
    models=r"claude",
    common_name=_common_name,
    output_caps={
        r"claude-3-(opus|sonnet|haiku)": 4_096,
        r"claude-3[-.]5": 8_192,
        r"claude-opus-4([-.][01]|-\d{8})?(-\d{8})?$": 32_000,
        r"claude-[a-z]+-4([-.][05]|-\d{8})?(-\d{8})?$": 64_000,
        r"claude": 128_000,
    },
    search_rate=Decimal(10),
    us_only_factor=Decimal("1.1"),
    cache_writes_cost_more=True,
    spends=_spends,
    tool_fees=_tool_fees,
    bills=_bills,
    apis=(API,),
)
