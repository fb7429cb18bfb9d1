"""On `/clear`, Claude Code writes a session's last total only after that session's last hook has run.

So that hook leaves a note, and the hooks of the next session read the transcript once more.
"""

from contextlib import suppress
from pathlib import Path

from ledger.client.client import Client
from ledger.common.errors import Refused
from ledger.rules.budget.commands import Read
from ledger.system.side_files import SideFiles

PATIENCE = 60  # seconds: older clients never write a total


def expect(client: Client, read: Read) -> None:
    """Call this just before the last reading of a session that has ended."""
    if not _has_its_total(read):
        _notes(client).put(read.transcript, read.model_dump_json(exclude_unset=True).encode())


def collect(client: Client) -> None:
    notes = _notes(client)
    for note in notes.values():
        with suppress(OSError, ValueError):  # its transcript is unreadable, or another release wrote it
            read = Read.model_validate_json(note)
            if _has_its_total(read):
                with suppress(Refused):  # its run is gone
                    client.execute(read)
                notes.remove(read.transcript)
            elif notes.age(read.transcript) > PATIENCE:
                notes.remove(read.transcript)


def _has_its_total(read: Read) -> bool:
    from ledger.metering.scan import scan

    return any(session.has_ended for session in scan([Path(read.transcript)]).sessions)


def _notes(client: Client) -> SideFiles:
    return SideFiles(client.log.side_folder / "late-totals", days=90)
