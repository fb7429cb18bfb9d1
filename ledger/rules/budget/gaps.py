"""What a transcript fails to show."""

from typing import Annotated, NamedTuple

from pydantic import BeforeValidator

from ledger.common.models import KEYED, Dollars

# The kinds that a rule names. Readers have more.
MISSING, UNREADABLE, UNREAD = "missing-file", "unreadable-file", "unread"
SERVER_TOOL = "server-tool"


class Gap(NamedTuple):
    """It is known by its `kind` and `subject`, so its words are free to change.

    `margin` is the most that it can have cost, or `None` if nothing bounds that.
    """

    kind: str
    subject: str
    text: str
    margin: Dollars | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.kind, self.subject


def _from_words(gap: object) -> object:
    return Gap("", gap, gap) if isinstance(gap, str) else gap


StoredGap = Annotated[Gap, BeforeValidator(_from_words), KEYED]  # formats 1 and 2 have only the words
