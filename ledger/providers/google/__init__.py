"""Google: the Gemini API, and Vertex, which also has Claude."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from ledger.providers.provider import Api, Cloud, Provider, Rerouting, Routes, for_status

if TYPE_CHECKING:
    from ledger.providers.account import Account

_ERRORS = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    402: "FAILED_PRECONDITION",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    500: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def _routes() -> Routes:
    from ledger.providers.google.embeddings import EmbedContent
    from ledger.providers.google.generate import GenerateContent

    models = r"/v1(alpha|beta)?/models"
    return {
        rf"POST {models}/\w[\w.-]*:(generateContent|streamGenerateContent)": GenerateContent,
        rf"POST {models}/\w[\w.-]*:(embedContent|batchEmbedContents)": EmbedContent,
        rf"POST {models}/\w[\w.-]*:countTokens": None,
        rf"GET {models}(/\w[\w.-]*)?": None,
    }


def _vertex_routes() -> Routes:
    from ledger.providers.google.vertex import PredictEmbedding, RawPredict, VertexContent, VertexEmbedding

    place = r"/projects/[\w.:-]+/locations/[\w-]+"
    claude = rf"(/v1)?{place}/publishers/anthropic/models"
    googles = rf"/v1(beta1)?({place})?/publishers/google/models"
    gemini = rf"{googles}/\w[\w.-]*"
    return {
        rf"POST {claude}/count-tokens:rawPredict": None,
        rf"POST {claude}/claude[\w.@-]*:(rawPredict|streamRawPredict)": RawPredict,
        rf"POST {gemini}:(generateContent|streamGenerateContent)": VertexContent,
        rf"POST {gemini}:embedContent": VertexEmbedding,
        rf"POST {googles}/gemini-embedding-001:predict": PredictEmbedding,
        rf"POST {gemini}:countTokens": None,
    }


def _vertex() -> "type[Account]":
    from ledger.providers.google.account import Vertex

    return Vertex


def _spends(answer: Mapping[str, Any]) -> dict[str, dict[str, Any]] | None:
    from ledger.providers.google.usage import spends

    return spends(answer)


def _error(status: int, message: str) -> object:
    return {"error": {"code": status, "message": message, "status": for_status(_ERRORS, status)}}


API = Api(
    name="gemini",
    url="https://generativelanguage.googleapis.com",
    url_variables=("GOOGLE_GEMINI_BASE_URL",),
    routes=_routes,
    billed_elsewhere={
        "batches": r":batchGenerate|:asyncBatch",
        "fine-tuning": r"/tunedModels",
        "stored files": r"/fileSearchStores",
        "stored caches": r"/cachedContents",
        "realtime sessions": r"BidiGenerate",
        "image, audio and video routes": r":predict",
    },
    error=_error,
    key_header="x-goog-api-key",
    key_parameters=("key", "access_token"),
    key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    key_words=("GEMINI", "GENERATIVE_AI"),
    key_prefix="AIza",
    sign_in_variables=("GOOGLE_APPLICATION_CREDENTIALS",),
)
VERTEX = Api(
    name="vertex",
    url="https://aiplatform.googleapis.com",
    url_variables=("ANTHROPIC_VERTEX_BASE_URL", "GOOGLE_VERTEX_BASE_URL"),
    billed_by="google",
    cloud=Cloud(
        account=_vertex,
        switches=("CLAUDE_CODE_USE_VERTEX", "GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_ENTERPRISE"),
        unsigned="CLAUDE_CODE_SKIP_VERTEX_AUTH",
    ),
    routes=_vertex_routes,
    billed_elsewhere={"batches": r"/batchPredictionJobs", "stored caches": r"/cachedContents", "predict": r":predict"},
    error=_error,
    key_header="x-goog-api-key",
    key_variables=("GOOGLE_API_KEY",),
)
PROVIDER = Provider(
    name="google",
    title="Google",
    models=r"gemini|gemma|imagen|veo",
    open_models=r"gemma",
    resold_models=r"claude-.*@",  # Vertex writes `claude-…@20250514`
    output_caps={
        r"gemini-(1|2\.0)": 8_192,
        r"gemini-[23].*-tts": 16_384,
        r"gemini-[23].*-image": 32_768,
        r"gemini-[23]": 65_536,
    },
    rerouting=Rerouting(
        models=r"gemini-2\.5-(pro(?!.*-tts)|flash(-preview)?[\d-]*$)",
        after=datetime(2026, 11, 30, tzinfo=UTC),
        mark="[vertex]",
    ),
    makers_name=lambda name: re.sub(r"(-v\d+)?@", "-", name),
    resale_factor=lambda model: Decimal(1),  # a call to a region says so itself
    search_rate=Decimal(35),
    spends=_spends,
    answer_fields={"id": "response_id", "model": "model_version", "created": "create_time"},
    apis=(API, VERTEX),
)
