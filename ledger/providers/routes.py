"""Which requests are metered, which cost nothing, and which are refused. A route that is not listed is refused."""

import re
from collections.abc import Mapping
from enum import Enum
from typing import Final, NamedTuple

from ledger.common.errors import InvalidInput
from ledger.providers.anthropic.messages import Messages
from ledger.providers.call import ModelCall
from ledger.providers.google.generate import GenerateContent
from ledger.providers.openai.chat import ChatCompletion
from ledger.providers.openai.embeddings import Embeddings
from ledger.providers.openai.responses import Compaction, Response


class Api(NamedTuple):
    reader: type[ModelCall]

    def call(self, path: str, query: str, headers: Mapping[str, str], body: bytes) -> ModelCall:
        """`headers` has lower-case names. Raises `InvalidInput` for a request that cannot be metered."""
        try:
            return self.reader(path, query, headers, body)
        except RecursionError:
            raise InvalidInput("the request is nested too deeply") from None


class Refusal(NamedTuple):
    status: int
    message: str


class _Free(Enum):
    FREE = "free"


FREE: Final = _Free.FREE

_MODELS = r"GET /v1/models(/\w[\w.:@-]*)?"
_GOOGLE = r"/v1(alpha|beta)?/models"
_ROUTES: dict[str, dict[str, Api | _Free]] = {
    "anthropic": {
        "POST /v1/messages": Api(Messages),
        "POST /v1/messages/count_tokens": FREE,
        _MODELS: FREE,
    },
    "openai": {
        "POST /v1/chat/completions": Api(ChatCompletion),
        "POST /v1/responses": Api(Response),
        "POST /v1/responses/compact": Api(Compaction),
        "POST /v1/embeddings": Api(Embeddings),
        "POST /v1/responses/input_tokens": FREE,
        _MODELS: FREE,
    },
    "gemini": {
        rf"POST {_GOOGLE}/\w[\w.-]*:(generateContent|streamGenerateContent)": Api(GenerateContent),
        rf"POST {_GOOGLE}/\w[\w.-]*:countTokens": FREE,
        rf"GET {_GOOGLE}(/\w[\w.-]*)?": FREE,
    },
}
_BILLED_ELSEWHERE = {
    "batches": r"/batches|:batchGenerate|:asyncBatch",
    "fine-tuning": r"/fine_tuning|/tunedModels",
    "stored files": r"/files|/uploads?\b|/vector_stores|/fileSearchStores",
    "stored caches": r"/cachedContents",
    "containers": r"/containers",
    "hosted agents": r"/(agents|assistants|threads|sessions|environments|interactions|evals)\b",
    "realtime sessions": r"/realtime|BidiGenerate",
    "image, audio and video routes": r"/(images|audio|videos)\b|:predict",
    "Gemini's embeddings": r":embedContent|:batchEmbedContents",
}


def route_for(provider: str, method: str, path: str) -> Api | _Free | Refusal:
    """`path` is what follows the provider's prefix, without the query."""
    for pattern, route in _ROUTES[provider].items():
        if re.fullmatch(pattern, f"{method} {path}", re.ASCII):
            return route
    for name, pattern in _BILLED_ELSEWHERE.items():
        if re.search(pattern, path):
            return Refusal(403, f"runtab's gateway refuses {name}: it cannot tell the cost from the answer")
    # The path is not repeated, since a client may have put a key in it.
    return Refusal(404, "runtab's gateway does not know this route, so it cannot tell what it would cost")
