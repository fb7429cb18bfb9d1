"""The environment of a free command. It runs the agent's code, so it gets nothing with which to pay for a model."""

import os
from collections.abc import Mapping
from pathlib import Path

from ledger.config.settings import load_settings
from ledger.providers.keys import holds_a_key
from ledger.providers.registry import PROVIDERS

_OUR_SECRETS = "RUNTAB_TOKEN", "RUNTAB_GATEWAY_SECRET"
_SHORTEST_TO_SEARCH_FOR = 12  # a shorter one, such as `test`, may be in another value by chance


def without_secrets(environment: Mapping[str, str], project: Path) -> dict[str, str]:
    """Leaves out each variable that holds a provider's key or a runtab token, whatever its name."""
    gateway = load_settings(project, only="gateway").gateway
    named = {gateway.of(provider).key_env for provider in PROVIDERS}
    names = (name for name in os.environ if name in named or name.upper() in _OUR_SECRETS or holds_a_key(name))
    secrets = {os.environ[name].strip() for name in names}
    secrets.discard("")
    long = [secret for secret in secrets if len(secret) >= _SHORTEST_TO_SEARCH_FOR]
    return {
        name: value
        for name, value in environment.items()
        if value.strip() not in secrets and not any(secret in value for secret in long)
    }
