"""OpenAI's routes that cost nothing. None lists what is stored, since other runs may share the key."""

import re

from ledger.providers.fields import Fields
from ledger.providers.provider import Routes
from ledger.providers.routes import FreeIf

_ID = r"/\w[\w-]*"


def _is_openais_moderation(request: Fields) -> bool:
    return bool(re.match(r"(omni|text)-moderation-", request.get("model", str, "omni-moderation-latest")))


def _only_stores(request: Fields) -> bool:
    return not request.without("items", "metadata")


# Mistral bills for its moderations, and runs a model for its conversations, at these same paths.
FREE_ROUTES: Routes = {
    "POST /v1/moderations": FreeIf(_is_openais_moderation, "moderations by another model than OpenAI's"),
    rf"POST /v1/conversations({_ID}(/items)?)?": FreeIf(_only_stores, "conversations that run a model"),
    rf"(GET|DELETE) /v1/conversations{_ID}(/items({_ID})?)?": None,
    rf"(GET|DELETE) /v1/responses{_ID}(/input_items)?": None,
    rf"(GET|DELETE) /v1/chat/completions{_ID}(/messages)?": None,
    "POST /v1/responses/input_tokens": None,
    r"GET /v1/models(/\w[\w.:@-]*)?": None,
}
