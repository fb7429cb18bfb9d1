"""When this store got the events that it imported, which keep the times of the store that they came from.

The stream `import:TREE` has a row for each import that added to the tree, just before its events. No bundle carries it.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Annotated

import msgspec
from eventsourcing.persistence import StoredEvent

from ledger.rules.budget.events import RunStarted
from ledger.store.lines import Line, unseal
from ledger.store.log import TREE, StoredLog, text_of

IMPORT = "import:"


class Imported(msgspec.Struct, frozen=True):
    at: Annotated[datetime, msgspec.Meta(tz=True)]
    first_seq: int
    last_seq: int


class _Command(msgspec.Struct, gc=False):
    key: str | None = None


class _Data(msgspec.Struct, gc=False):
    command: _Command | None = None
    charges: msgspec.Raw = msgspec.Raw()
    corrections: msgspec.Raw = msgspec.Raw()


class _Outline(msgspec.Struct, gc=False):
    """The parts of an event that can give it a claim."""

    type: str
    data: _Data


_OUTLINE = msgspec.json.Decoder(_Outline)


def row_or_line(tree: str, seq: int, text: bytes) -> StoredEvent | Line:
    """For an event that has been replayed. Most have no claims, and need not be parsed whole again."""
    with suppress(msgspec.MsgspecError):
        data = (event := _OUTLINE.decode(text)).data
        if not (
            event.type == RunStarted.type or data.charges or data.corrections or (data.command and data.command.key)
        ):
            return StoredEvent(TREE + tree, seq, event.type, text)
    return unseal(text)


def import_rows(log: StoredLog, imported: Mapping[str, Imported]) -> Iterator[StoredEvent]:
    """Under the write lock."""
    earlier = log.last_rows(IMPORT + tree for tree in imported)
    for tree, events in imported.items():
        version = last.originator_version + 1 if (last := earlier.get(IMPORT + tree)) else 1
        yield StoredEvent(IMPORT + tree, version, "imported", msgspec.json.encode(events))


def imported_in(row: StoredEvent) -> Imported | None:
    """`None` for any other row, and for a damaged one."""
    try:
        return msgspec.json.decode(text_of(row), type=Imported) if str(row.originator_id).startswith(IMPORT) else None
    except msgspec.MsgspecError:
        return None
