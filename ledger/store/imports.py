"""When this store got the events that it imported, which keep the times of the store that they came from.

The stream `import:TREE` has a row for each import that added to the tree, just before its events. No bundle carries it.
"""

from datetime import datetime
from typing import Annotated

import msgspec
from eventsourcing.persistence import StoredEvent

from ledger.store.log import Log, text_of

IMPORT = "import:"


class Imported(msgspec.Struct, frozen=True):
    at: Annotated[datetime, msgspec.Meta(tz=True)]
    first_seq: int
    last_seq: int


def import_row(log: Log, tree: str, imported: Imported) -> StoredEvent:
    """Under the write lock."""
    last = log.select(IMPORT + tree, desc=True, limit=1)
    version = last[0].originator_version + 1 if last else 1
    return StoredEvent(IMPORT + tree, version, "imported", msgspec.json.encode(imported))


def imported_in(row: StoredEvent) -> Imported | None:
    """`None` for any other row, and for a damaged one."""
    try:
        return msgspec.json.decode(text_of(row), type=Imported) if str(row.originator_id).startswith(IMPORT) else None
    except msgspec.MsgspecError:
        return None
