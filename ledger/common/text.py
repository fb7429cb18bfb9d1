"""Text that users wrote. On a terminal it stays text: it cannot move the cursor or start a line of its own."""

import re
from collections.abc import Collection, Iterable, Sequence

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_WIDEST_ALIGNED = 48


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


def with_plain_spaces(text: str) -> str:
    """Text pasted from a web page has no-break spaces, which YAML and Markdown would take for letters."""
    return text.replace("\N{NO-BREAK SPACE}", " ")
