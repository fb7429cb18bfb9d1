"""Amazon Bedrock: its own API, and Mantle, which speaks Anthropic's and OpenAI's."""

import re
from decimal import Decimal
from typing import TYPE_CHECKING

from ledger.providers import anthropic, openai
from ledger.providers.provider import Api, Cloud, Provider, Routes, under

if TYPE_CHECKING:
    from ledger.providers.account import Account

_MODEL = r"/model/(arn:aws[\w-]*:bedrock:[\w-]*:\d*:[\w-]+/)?\w[\w.:-]*"
# Bedrock writes `us.anthropic.claude-…-v1:0`, perhaps at the end of an ARN.
_MAKER = r"([a-z-]+\.)?(anthropic|amazon|openai|meta|mistral|cohere|deepseek|google|qwen)\.(?=.)"
_KEY = "AWS_BEARER_TOKEN_BEDROCK"


def _bedrock_routes() -> Routes:
    from ledger.providers.aws.invoke import Invoke

    return {rf"POST {_MODEL}/invoke(-with-response-stream)?": Invoke, rf"POST {_MODEL}/count-tokens": None}


def _mantle_routes() -> Routes:
    from ledger.providers.aws.mantle import MantleMessages, on_mantle

    claude = {"POST /v1/messages": MantleMessages, "POST /v1/messages/count_tokens": None}
    others = {path: on_mantle(kind) if isinstance(kind, type) else kind for path, kind in openai.API.routes().items()}
    return {**claude, **under("(/openai)?/v1", others)}


def _bedrock() -> "type[Account]":
    from ledger.providers.aws.account import Bedrock

    return Bedrock


def _mantle() -> "type[Account]":
    from ledger.providers.aws.account import Mantle

    return Mantle


def _makers_name(name: str) -> str:
    found = re.match(_MAKER, name)
    return re.sub(r"(-v\d+)?(:\w+)*$", "", name[found.end() :]) if found else name


def _resale_factor(model: str) -> Decimal:
    """Only a `global.` profile has its maker's price."""
    return Decimal(1 if re.search(r"(^|/)global\.", model) else "1.1")


BEDROCK = Api(
    name="bedrock",
    url="https://bedrock-runtime.REGION.amazonaws.com",
    url_variables=("ANTHROPIC_BEDROCK_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
    billed_by="aws",
    cloud=Cloud(account=_bedrock, switches=("CLAUDE_CODE_USE_BEDROCK",), unsigned="CLAUDE_CODE_SKIP_BEDROCK_AUTH"),
    routes=_bedrock_routes,
    billed_elsewhere={"batches": r"/async-invoke|/model-invocation-job", "guardrails": r"/guardrail"},
    error=lambda status, message: {"message": message},
    key_header="authorization",
    key_variables=(_KEY,),
    sign_in_variables=("AWS_ACCESS_KEY_ID", "AWS_BEARER_TOKEN", "AWS_PROFILE", "AWS_WEB_IDENTITY"),
)
MANTLE = Api(
    name="mantle",
    url="https://bedrock-mantle.REGION.api.aws/anthropic",
    url_variables=("ANTHROPIC_BEDROCK_MANTLE_BASE_URL",),
    billed_by="aws",
    cloud=Cloud(account=_mantle, switches=("CLAUDE_CODE_USE_MANTLE",), unsigned="CLAUDE_CODE_SKIP_MANTLE_AUTH"),
    routes=_mantle_routes,
    error=anthropic.API.error,
    key_header="authorization",
    key_variables=(_KEY,),
)
PROVIDER = Provider(
    name="aws",
    title="AWS",
    models=r"nova-|titan-",
    resold_models=rf"{_MAKER}|arn:aws",
    makers_name=_makers_name,
    resale_factor=_resale_factor,
    unlisted_places=r"us-gov",
    bills_the_name_asked=True,
    apis=(BEDROCK, MANTLE),
)
