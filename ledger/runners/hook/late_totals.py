"""On `/clear`, Claude Code writes a session's last total only after that session's last hook has run.

So that hook leaves a note, and the hooks of the next session read the transcript once more.
"""

import time
from contextlib import suppress
from pathlib import Path

from ledger.client.client import Client
from ledger.common.errors import Refused
from ledger.rules.budget.commands import Read
from ledger.system.cache import file_name
from ledger.system.files import replacing

PATIENCE = 60  # seconds: older clients never write a total


def expect(client: Client, read: Read) -> None:
    """Call this just before the last reading of a session that has ended."""
    if not _has_its_total(read):
        with suppress(OSError), replacing(_folder(client) / f"{file_name(read.transcript)}.json") as note:
            note.write(read.model_dump_json(exclude_unset=True).encode())


def collect(client: Client) -> None:
    for note in _folder(client).glob("*.json"):
        with suppress(OSError, ValueError):  # a parallel hook may have dealt with it
            read = Read.model_validate_json(note.read_bytes())
            if _has_its_total(read):
                with suppress(Refused):  # its run is gone
                    client.execute(read)
                note.unlink()
            elif time.time() - note.stat().st_mtime > PATIENCE:
                note.unlink()


def _has_its_total(read: Read) -> bool:
    from ledger.metering.scan import scan

    return any(session.has_ended for session in scan([Path(read.transcript)]).sessions)


def _folder(client: Client) -> Path:
    return client.log.side_folder / "late-totals"
