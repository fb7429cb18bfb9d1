"""One name for a model, however a bill or a client spells it."""

import re

_SNAPSHOT = re.compile(r"-(\d{4}-?\d\d-?\d\d|latest)(?![^-])")
_CLAUDE = re.compile(r"claude((?:-\d+)*)-([a-z]+)((?:-\d+)*)(.*)")


def common_name(model: str) -> str:
    """`Claude Haiku 3.5` and `claude-3-5-haiku-20241022` are both `claude-haiku-3-5`.

    Snapshots are one model here, because the Console names none and a client may record an alias.
    """
    name = "-".join(model.lower().split()).replace("_", ".")
    name = re.sub(r"^(anthropic|openai)[\w-]*[:/]|\[1m\]$", "", name)
    name = _SNAPSHOT.sub("", re.sub(r"^ft:([^:]+).*", r"ft-\1", name))
    if claude := _CLAUDE.fullmatch(name.replace(".", "-")):
        before, family, after, rest = claude.groups()
        return f"claude-{family}{(before + after).removesuffix('-0')}{rest}"
    return name


def model_in(line_item: str) -> str | None:
    """OpenAI writes `[product | ]model[, kind of token]`. For a fee, words stand in the model's place."""
    product, _, rest = line_item.rpartition("|")
    name = rest.partition(",")[0].strip()
    return name if re.fullmatch(r"\S*[\d-]\S*", name) and "search" not in product.lower() else None
