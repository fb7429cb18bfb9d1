"""The providers. To add one, give it a package with a `PROVIDER`, and name that package here."""

from importlib import import_module

from ledger.providers.provider import Provider

_PACKAGES = "anthropic", "openai", "google", "aws", "azure"

PROVIDERS: tuple[Provider, ...] = tuple(import_module(f"ledger.providers.{name}").PROVIDER for name in _PACKAGES)
BY_NAME = {provider.name: provider for provider in PROVIDERS}
APIS = {api.name: api for provider in PROVIDERS for api in provider.apis}
MOST_COPIED = APIS["openai"]  # so a client of any other host is likeliest to read its errors
