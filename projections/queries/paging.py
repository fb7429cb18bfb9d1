"""A long list, a page at a time."""

from collections.abc import Mapping
from math import ceil
from typing import Any, NamedTuple

from sqlite_utils import Database

PAGE_SIZE = 25


class Paging(NamedTuple):
    number: int
    last: int
    total: int

    @classmethod
    def of(cls, asked: int, total: int) -> "Paging":
        """A list can shrink while someone is on its last page."""
        last = max(1, ceil(total / PAGE_SIZE))
        return cls(min(max(asked, 1), last), last, total)

    @property
    def start(self) -> int:
        return (self.number - 1) * PAGE_SIZE


def paged(db: Database, sql: str, values: Mapping[str, object], number: int) -> tuple[list[dict[str, Any]], Paging]:
    paging = Paging.of(number, db.execute(f"SELECT count(*) FROM ({sql})", dict(values)).fetchone()[0])
    return list(db.query(f"{sql} LIMIT {PAGE_SIZE} OFFSET {paging.start}", dict(values))), paging
