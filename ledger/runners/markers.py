"""Small files outside the project that say which runs a ledger had, so that its loss does not pass for a first use.

Where they cannot be written or read, everything else works as before. The service needs none: its tokens are in its
ledger, so none of them holds once that is lost.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ledger.common.errors import NoLedger, Refused
from ledger.system.cache import file_name
from ledger.system.environment import state_folder

if TYPE_CHECKING:
    from ledger.client.client import Client

MOST_MARKERS = 1000
_LATEST = ""  # in place of a run's name: the marker that names the ledger's newest run


def remember(client: "Client", run: str) -> None:
    """Call this once the run is in the ledger."""
    if client.is_remote:
        return
    marker = _marker(client, run)
    with suppress(OSError):
        is_new = not marker.exists()
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
        if is_new:
            _marker(client, _LATEST).write_bytes(run.encode())
            _forget_the_oldest(marker.parent)


def is_lost(client: "Client", run: str) -> bool:
    # The marker comes first: a run that another process starts meanwhile must not look lost.
    return os.path.exists(_marker(client, run)) and not _exists(client, run)


def loss_warning(client: "Client", run: str) -> str | None:
    """What to tell someone who is about to start `run`, if this is not the ledger that was here before."""
    lost = run if is_lost(client, run) else _latest(client)
    if not lost or not is_lost(client, lost):
        return None
    return (
        f"runtab: the earlier ledger, which had run {lost}, is gone, so its spending no longer counts. "
        "Restore it from a backup or with `runtab import`. "
        "To keep a ledger safe from `git clean`, set RUNTAB_STORE to a path outside the project."
    )


def _latest(client: "Client") -> str | None:
    with suppress(OSError, UnicodeError):
        return _marker(client, _LATEST).read_bytes().decode()
    return None


def _exists(client: "Client", run: str) -> bool:
    try:
        return bool(client.root_of(run))
    except (NoLedger, Refused):
        return False


def _marker(client: "Client", run: str) -> Path:
    return state_folder() / "markers" / file_name(f"{client.address}\n{run}")


def _forget_the_oldest(folder: Path) -> None:
    for marker in sorted(folder.iterdir(), key=os.path.getmtime)[:-MOST_MARKERS]:
        marker.unlink()
