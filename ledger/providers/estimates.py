"""The numbers behind a hold, where the request does not give them.

Text counts as one token for each byte, which no tokenizer exceeds.
"""

import binascii
import re
from collections.abc import Iterator
from typing import Any

from ledger.pricing.providers import makers_name

FRAMING = 1_000  # tokens that a provider adds around the messages and tools
BUILT_IN_TOOL = 5_000  # the definition of a tool that the request only names
IMAGE = 5_000  # Anthropic and Google scale a picture down to less than this
CONTEXT_WINDOW = 1_050_000
HIDDEN_THINKING = 500  # tokens a second that a model may have written without sending them

# Guesses. A call can cost more than these allow for.
UNSEEN_INPUT = 100_000  # a file or a stored conversation
TOOL_RESULTS = 30_000  # what server tools bring in
PDF_PAGE = 8_000
SEARCHES = 10
UNCAPPED_OUTPUT = 16_000  # of a step that takes no output cap

# The first match is a cap that the model accepts, and for most it is the model's own limit.
_OUTPUT_CAPS = {
    r"gpt-3|gpt-4(-|$)|gpt-4o-2024-05|claude-3-(opus|sonnet|haiku)": 4_096,
    r"claude-3-5|gemini-(1|2\.0)|gemini.*-tts|gpt-oss": 8_192,
    r"(chat)?gpt-4o|gpt-4\.5|gpt-audio|gpt.*-(chat|search)": 16_384,
    r"claude": 32_000,
    r"gpt-4\.1|o1-(mini|preview)|gemini.*-image": 32_768,
    r"gemini": 65_535,
    r"o\d|codex-mini": 100_000,
    r"gpt-\d": 128_000,
}
_PAGE = re.compile(rb"/Type\s*/Page\b")


def usual_cap(model: str) -> int:
    name = makers_name(model)
    return next((cap for pattern, cap in _OUTPUT_CAPS.items() if re.match(pattern, name)), 8_192)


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
