"""Who made a model and who bills it, from its name alone. Light to import."""

import re
from functools import lru_cache

from ledger.providers.provider import Rerouting
from ledger.providers.registry import BY_NAME, PROVIDERS

_FAMILIES = {provider.name: provider.models for provider in PROVIDERS} | {
    # The makers that have no package here.
    "deepseek": r"deepseek",
    "x-ai": r"grok",
    "mistral": r"(mi[sx]|code?s|devs|magis|minis|pix)tral",
    "cohere": r"command-",
    "moonshotai": r"kimi|moonshot",
    "meta": r"llama",
}
MAKERS = tuple(_FAMILIES)
_RESOLD = {each.name: re.compile(each.resold_models) for each in PROVIDERS if each.resold_models}

# The closed models that no package here names.
_CLOSED = re.compile(
    r"ft-(gpt|o\d\b|davinci|babbage)|text-embedding-00|grok"
    r"|(mistral-(large|medium|saba|embed)|magistral-medium|devstral-medium|codestral|pixtral-large)(-latest|-\d{4})?$"
    r"|(mi[sx]|devs|magis|minis|pix)tral-.*latest$"
)


@lru_cache
def provider_of(model: str) -> str | None:
    """Who bills it: a cloud, if the name is in that cloud's form, and otherwise its maker."""
    return cloud_of(model) or family_of(model)


def cloud_of(model: str) -> str | None:
    name = _last_part(model)
    return next((cloud for cloud, form in _RESOLD.items() if form.match(name) or form.match(model)), None)


@lru_cache
def family_of(model: str) -> str | None:
    """Who made it."""
    name = makers_name(model)
    return next((family for family, pattern in _FAMILIES.items() if re.match(pattern, name)), None)


def is_closed(model: str) -> bool:
    """Only its maker serves or licenses it. Any host may serve an open-weight model, at a price of its own."""
    name, family = makers_name(model), family_of(model)
    if family and cloud_of(model):
        return True
    if maker := BY_NAME.get(family or ""):
        return not (maker.open_models and re.match(maker.open_models, name))
    return bool(_CLOSED.match(name))


def needs_a_host(model: str) -> bool:
    """An open-weight model that is hardly ever bought from its maker, so its name alone tells no price."""
    return not is_closed(model) and (family_of(model) in BY_NAME or "-distill-" in makers_name(model))


def is_in_unlisted_place(name_or_url: str, provider: str | None) -> bool:
    places = BY_NAME[provider].unlisted_places if provider in BY_NAME else None
    return bool(places and re.search(places, name_or_url))


def echoes_deployments(provider: str | None) -> bool:
    return provider in BY_NAME and BY_NAME[provider].echoes_deployments


def may_name_a_deployment(answer_id: str | None, provider: str | None) -> bool:
    """Such an id is from the Responses API."""
    return echoes_deployments(provider) and str(answer_id).startswith("resp_")


def rerouting_of(model: str) -> Rerouting | None:
    reroutings = (provider.rerouting for provider in PROVIDERS if provider.rerouting)
    return next((each for each in reroutings if re.match(each.models, makers_name(model))), None)


def on_makers_cloud(model: str) -> str:
    """Marked, if it has another price there than on its maker's API."""
    return unmarked(model) + rerouting.mark if (rerouting := rerouting_of(model)) else model


def makers_name(model: str) -> str:
    """The name without what a cloud adds to it."""
    name = _last_part(model).removeprefix("ft:")
    for provider in PROVIDERS:
        name = provider.makers_name(name)
    return name


def common_name(model: str) -> str:
    """One name for a model, however a bill or a client spells it.

    Snapshots are one model here, because a bill may name none and a client may record an alias.
    """
    name = "-".join(model.lower().split()).replace("_", ".")
    name = re.sub(rf"^({'|'.join(BY_NAME)})[\w-]*[:/]", "", unmarked(name))
    for provider in PROVIDERS:
        name = _without_snapshot(provider.common_name(_without_snapshot(name)))
    return name


def spellings(model: str) -> list[str]:
    """The names that the settings may know it by, the most exact first."""
    plain = unmarked(model)
    return [model, plain, re.sub(r"-(\d{8}|\d{4}-\d\d-\d\d)$", "", plain)]


def unmarked(model: str) -> str:
    """Without a mark such as `[1m]`, which Claude Code adds for a long context window."""
    return re.sub(r"\[\w+\]$", "", model)


def _without_snapshot(name: str) -> str:
    return re.sub(r"-(\d{4}-?\d\d-?\d\d|latest)(?![^-])", "", name)


def _last_part(model: str) -> str:
    return unmarked(model).lower().rpartition("/")[2]
