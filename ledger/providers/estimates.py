"""The numbers behind a hold, where the request does not give them.

Text counts as one token for each byte, which no tokenizer exceeds.
"""

import binascii
import re
from collections.abc import Iterator
from typing import Any

from ledger.providers.models import makers_name
from ledger.providers.registry import PROVIDERS

FRAMING = 1_000  # tokens that a provider adds around the messages and tools
BUILT_IN_TOOL = 5_000  # the definition of a tool that the request only names
IMAGE = 5_000  # Anthropic and Google scale a picture down to less than this
CONTEXT_WINDOW = 1_050_000  # also of a model whose own is not known
INNER_CALLS = 10  # after the first, before Anthropic pauses a turn
HIDDEN_THINKING = 500  # tokens a second that a model may have written without sending them

# Guesses. A call can cost more than these allow for.
UNSEEN_INPUT = 100_000  # a file or a stored conversation
TOOL_USES = 10  # of a server tool, where the request sets no limit
TOOL_RESULT = 20_000  # what one use brings in
REREAD_RESULT = 10_000  # the same, where each later inner call is billed for it again
UNLIMITED_USES, UNLIMITED_RESULT = 3, 10_000  # of the server tools that no field limits, together
PRO_MODE_RUNS = 4
PDF_PAGE = 8_000
UNCAPPED_OUTPUT = 16_000  # of a step that takes no output cap

_PAGE = re.compile(rb"/Type\s*/Page\b")


def output_limit(model: str) -> int | None:
    """The most that it can write in one answer, if that is known."""
    name = makers_name(model)
    caps = (cap for each in PROVIDERS for pattern, cap in each.output_caps.items() if re.match(pattern, name))
    return next(caps, None)


def beyond_its_bytes(media_type: object, data: object, image: int = IMAGE) -> int:
    """What an attachment adds to a count of the request's bytes. `data` is its base64, if the request has it."""
    if not isinstance(data, str):
        return image if str(media_type).startswith("image") else UNSEEN_INPUT
    if str(media_type).startswith("image"):
        return image - len(data)
    if media_type == "application/pdf":
        return min(_pages(data) * PDF_PAGE or UNSEEN_INPUT, CONTEXT_WINDOW) - len(data)
    return min(0, CONTEXT_WINDOW - len(data))


def is_measurable(media_type: object, data: object) -> bool:
    """Whether `beyond_its_bytes` is the most that an attachment adds. A document or a video can unpack to any size."""
    kind = str(media_type)
    return kind.startswith("image") or (isinstance(data, str) and kind.startswith(("text", "audio")))


def blocks(value: object, *inner: str) -> Iterator[dict[str, Any]]:
    """Each object of a conversation, going down only by those keys: the rest, such as a tool's arguments, is text."""
    waiting = [value]
    while waiting:
        if isinstance(each := waiting.pop(), list):
            waiting += each
        elif isinstance(each, dict):
            yield each
            waiting += (each[key] for key in inner if key in each)


def _pages(data: str) -> int:
    """Zero if the file compresses its list of pages."""
    try:
        return len(_PAGE.findall(binascii.a2b_base64(data)))
    except ValueError:
        return 0
