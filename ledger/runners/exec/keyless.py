"""The environment of a free command. It runs the agent's code, so it gets nothing with which to pay for a model."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from ledger.config.settings import load_settings
from ledger.gateway.upstreams import DEFAULTS

_PROVIDERS = (
    "ANTHROPIC|CLAUDE|OPENAI|CODEX|GEMINI|GENERATIVE_AI|OPENROUTER|LITELLM|MISTRAL|GROQ|DEEPSEEK|XAI|COHERE|TOGETHER"
    "|FIREWORKS|CEREBRAS|PERPLEXITY|MOONSHOT"
)
_SECRET_NAME = re.compile(
    rf"(\w+_)?({_PROVIDERS})(_\w+)?_(KEY|TOKEN)|GOOGLE_API_KEY|AWS_BEARER_TOKEN_BEDROCK|ANTHROPIC_CUSTOM_HEADERS"
    r"|RUNTAB_(TOKEN|GATEWAY_SECRET)",
    re.IGNORECASE,
)
_SHORTEST_TO_SEARCH_FOR = 12  # a shorter one, such as `test`, may be in another value by chance


def without_secrets(environment: Mapping[str, str], project: Path) -> dict[str, str]:
    """Leaves out each variable that holds a provider's key or a runtab token, whatever its name."""
    gateway = load_settings(project, only="gateway").gateway
    named = {getattr(gateway, provider).key_env for provider in DEFAULTS}
    secrets = {value.strip() for name, value in os.environ.items() if name in named or _SECRET_NAME.fullmatch(name)}
    secrets.discard("")
    long = [secret for secret in secrets if len(secret) >= _SHORTEST_TO_SEARCH_FOR]
    return {
        name: value
        for name, value in environment.items()
        if value.strip() not in secrets and not any(secret in value for secret in long)
    }
