"""Text that users wrote. On a terminal it stays text: it cannot move the cursor or start a line of its own."""

import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from urllib.parse import quote, unquote

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NOT_UTF8 = re.compile("[\\udc80-\\udcff]")
_FILE_URL = "file://"
_WIDEST_ALIGNED = 48
_BAR_WIDTH = 20


def plain(text: str) -> str:
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def columns(rows: Iterable[Sequence[object]], right: Collection[int] = (), indent: str = "") -> list[str]:
    """Rows as aligned lines. One very long cell does not push all the other rows aside."""
    cells = [[plain(str(cell)) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST_ALIGNED) for column in zip(*cells, strict=True)]
    padded = (
        [cell.rjust(widths[n]) if n in right else cell.ljust(widths[n]) for n, cell in enumerate(row)] for row in cells
    )
    return [(indent + "  ".join(row)).rstrip() for row in padded]


def bar(share: Decimal, known: bool) -> tuple[str, str]:
    """A share at a glance, and its percentage. If it is only a lower bound, the rest is not shown as free."""
    filled = min(_BAR_WIDTH, int(share * _BAR_WIDTH))
    return "█" * filled + ("░" if known else "?") * (_BAR_WIDTH - filled), f"{'' if known else '≥'}{int(share * 100)}%"


def with_plain_spaces(text: str) -> str:
    """Text pasted from a web page has no-break spaces, which YAML and Markdown would take for letters."""
    return text.replace("\N{NO-BREAK SPACE}", " ")


def path_as_text(path: str) -> str:
    """A file's name may be any bytes, and JSON takes only text. A path that is not UTF-8 is spelt as a URL."""
    return _FILE_URL + quote(path, errors="surrogateescape") if _NOT_UTF8.search(path) else path


def path_from_text(text: str) -> str:
    return unquote(text.removeprefix(_FILE_URL), errors="surrogateescape") if text.startswith(_FILE_URL) else text


def one_of(words: Sequence[str]) -> str:
    """`a, b or c`."""
    return " or ".join(filter(None, (", ".join(words[:-1]), words[-1])))
