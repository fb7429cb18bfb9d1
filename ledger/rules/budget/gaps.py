"""What a transcript fails to show. Light to import, so that reading transcripts need not wait for pydantic."""

from decimal import Decimal
from typing import NamedTuple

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
    margin: Decimal | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.kind, self.subject
