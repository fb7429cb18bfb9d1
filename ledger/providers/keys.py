"""How to tell something that pays for model calls, at any provider, by its name or its look."""

import re

from ledger.providers.registry import APIS

# Of the hosts that have no package here.
_OTHER_WORDS = "OPENROUTER|LITELLM|MISTRAL|GROQ|DEEPSEEK|XAI|COHERE|TOGETHER|FIREWORKS|CEREBRAS|PERPLEXITY|MOONSHOT"
_OTHER_SIGN_INS = "API_?KEY|OAUTH_TOKEN|HF_TOKEN"

KEY_VARIABLES = tuple(name for each in APIS.values() for name in (each.bearer_variable, *each.key_variables) if name)
_WORDS = "|".join(word for each in APIS.values() for word in each.key_words)
_SECRETS = "|".join((*KEY_VARIABLES, *(name for each in APIS.values() for name in each.secret_variables)))
_SIGN_INS = "|".join((*KEY_VARIABLES, *(name for each in APIS.values() for name in each.sign_in_variables)))
_PREFIXES = "|".join(re.escape(each.key_prefix) for each in APIS.values() if each.key_prefix)


def holds_a_key(variable: str) -> bool:
    """Whether it is surely for a model, and so can be kept from a command that should call none."""
    pattern = rf"(\w+_)?({_WORDS}|{_OTHER_WORDS})(_\w+)?_(KEY|TOKEN)|{_SECRETS}"
    return bool(re.fullmatch(pattern, variable, re.IGNORECASE))


def may_name_a_key(text: str) -> bool:
    """Or a sign-in. A doubt counts as yes."""
    return bool(re.search(rf"({_WORDS})\w*_(KEY|TOKEN)\b|{_SIGN_INS}|{_OTHER_SIGN_INS}", text, re.IGNORECASE))


def may_have_a_key(text: str) -> bool:
    return bool(re.search(rf"\b({_PREFIXES})[\w-]{{8}}", text))
