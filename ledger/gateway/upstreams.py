"""Where each provider is, and which variable has its key."""

from typing import NamedTuple
from urllib.parse import urlsplit

from ledger.config.settings import GatewaySettings


class Provider(NamedTuple):
    url: str
    key_env: str


DEFAULTS = {
    "anthropic": Provider("https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "openai": Provider("https://api.openai.com", "OPENAI_API_KEY"),
    "gemini": Provider("https://generativelanguage.googleapis.com", "GEMINI_API_KEY"),
}


def configured(settings: GatewaySettings) -> dict[str, Provider]:
    return {
        name: default._replace(**getattr(settings, name).model_dump(exclude_none=True))
        for name, default in DEFAULTS.items()
    }


def address(provider: str, base: str, path: str) -> str:
    """As in OpenAI's SDK, a base URL's own path takes the place of /v1. For the others, the version follows it."""
    base = base.rstrip("/")
    if provider == "openai" and urlsplit(base).path:
        return base + path.removeprefix("/v1")
    return base.removesuffix("/v1") + path
