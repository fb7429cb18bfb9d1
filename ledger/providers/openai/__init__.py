"""OpenAI, and the many hosts that speak its APIs."""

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
    402: "insufficient_quota",
    403: "permission_error",
    500: "server_error",
}


def _routes() -> Routes:
    from ledger.providers.openai.chat import ChatCompletion
    from ledger.providers.openai.embeddings import Embeddings
    from ledger.providers.openai.free import FREE_ROUTES
    from ledger.providers.openai.responses import CompactionCall, ResponsesCall

    return {
        "POST /v1/chat/completions": ChatCompletion,
        "POST /v1/responses": ResponsesCall,
        "POST /v1/responses/compact": CompactionCall,
        "POST /v1/embeddings": Embeddings,
        **FREE_ROUTES,
    }


def _spends(answer: Mapping[str, Any]) -> dict[str, dict[str, Any]] | None:
    from ledger.providers.openai.usage import spends

    return spends(answer)


def _tool_fees(tools: Collection[str]) -> Mapping[str, int]:
    from ledger.providers.openai.usage import tool_fees

    return tool_fees(tools)


def _bills() -> "BillFormats":
    from ledger.providers.openai.bills import FORMATS

    return FORMATS


def _error(status: int, message: str) -> object:
    kind = for_status(_ERRORS, status)
    return {"error": {"message": message, "type": kind, "param": None, "code": kind}}


def _quota(headers: Mapping[str, str]) -> "QuotaReadings":
    from ledger.rules.budget.quota import reading_of, window_lasting

    def reading(rank: str) -> "QuotaReadings":
        window = window_lasting(headers.get(f"x-codex-{rank}-window-minutes"))
        return reading_of(window, headers.get(f"x-codex-{rank}-used-percent"), headers.get(f"x-codex-{rank}-reset-at"))

    return reading("primary") + reading("secondary")  # on some plans the week is the primary one


API = Api(
    name="openai",
    url="https://api.openai.com",
    url_variables=("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    url_version="/v1",
    subscription_url="https://chatgpt.com/backend-api/codex",
    subscription_header="chatgpt-account-id",
    routes=_routes,
    billed_elsewhere={"fine-tuning": r"/fine_tuning", "stored files": r"/vector_stores"},
    version_headers=("openai-beta",),
    error=_error,
    quota=_quota,
    key_header="authorization",
    key_variables=("OPENAI_API_KEY", "CODEX_API_KEY"),
    key_words=("OPENAI", "CODEX"),
    key_prefix="sk-",
)
PROVIDER = Provider(
    name="openai",
    title="OpenAI",
    models=r"gpt|chatgpt|codex|o\d\b|text-embedding-(3|ada)|dall-e|whisper|tts-|sora|computer-use|davinci|babbage",
    open_models=r"gpt-?(oss|j|neo|2)|whisper-(?!1)",
    unlisted_models=r"text-embedding-|computer-use|chatgpt-|codex-mini|babbage|davinci|ft:",
    common_name=lambda name: re.sub(r"^ft:([^:]+).*", r"ft-\1", name),  # a bill names only what was fine-tuned
    output_caps={
        r"gpt-3|gpt-4(-|$)|gpt-4o-2024-05": 4_096,
        r"(chat)?gpt-4o|gpt-4\.5|gpt-audio|gpt-5.*-chat": 16_384,
        r"gpt-4\.1|o1-preview": 32_768,
        r"o\d|codex-mini": 100_000,
        r"gpt-5-pro": 272_000,
        r"gpt-[56]": 128_000,
    },
    search_rate=Decimal(10),
    spends=_spends,
    tool_fees=_tool_fees,
    answer_fields={"created": "created_at"},
    bills=_bills,
    apis=(API,),
)
