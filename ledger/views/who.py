"""Who gave a command, in words. Reports, pages, `history` and `replay` all say it this way."""

from typing import NamedTuple

from ledger.rules.budget.commands import Asked
from ledger.rules.budget.events import Event, Record

INSIDE_AGENT = "from inside an agent's session"


def who_text(writer: str, role: str | None = None, by: str | None = None, inside_agent: bool = False) -> str:
    """The writer is a token's name, with its role, or else an OS user and host. Anyone can give any `by`."""
    words = [f"{writer} ({role})" if role else writer]
    if inside_agent:  # before the claim, so that no claim can pass for it or push it out of sight
        words.append(INSIDE_AGENT)
    if by:
        words.append(f'claiming to be "{by}"')
    return ", ".join(words)


class Who(NamedTuple):
    writer: str = ""
    role: str | None = None
    claimed_by: str | None = None
    inside_agent: bool = False

    def named(self) -> dict[str, object]:
        """For JSON and tables: the words, and each fact alone."""
        return {"who": who_text(*self), **self._asdict()}


def who_gave(record: Record[Event], command: Asked) -> Who:
    return Who(record.writer, record.role, command.by, record.inside_agent)
