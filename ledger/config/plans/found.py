"""What a reader finds in a plan, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ledger.common.text import plain

MOST_NAMED = 20
LONGEST_NAME = 80


class Task(NamedTuple):
    place: str  # its line, or its id
    title: str
    done: bool
    optional: bool = False

    @property
    def name(self) -> str | None:
        """The start of its title, by which reports know it."""
        words = plain(" ".join(self.title.partition("\n")[0].encode(errors="replace").decode().split()))
        return words[:LONGEST_NAME].strip() or None


@dataclass
class Found:
    place: str  # the word for a task's place
    tasks: list[Task] = field(default_factory=list)
    criteria: int = 0
    last_line: str | None = None  # its number. After a final line break, nothing is on it.
    notes: list[str] = field(default_factory=list)
    file: Path | None = None  # the one that has the tasks, if the plan is a folder


def naming(noun: str, places: Sequence[object]) -> str:
    """Such as "lines 4, 9". A note is stored in the log, so it stays short."""
    more = f" and {len(places) - MOST_NAMED:,} more" if len(places) > MOST_NAMED else ""
    return f"{noun}{'s' if len(places) > 1 else ''} {', '.join(str(place)[:40] for place in places[:MOST_NAMED])}{more}"
