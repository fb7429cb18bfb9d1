"""Small files outside the project that say which runs a ledger had, so that its loss does not pass for a first use.

Where they cannot be written or read, everything else works as before. The service needs none: its tokens are in its
ledger, so none of them holds once that is lost.
"""

from typing import TYPE_CHECKING

from ledger.common.errors import NoLedger, Refused
from ledger.system.environment import state_folder
from ledger.system.side_files import SideFiles

if TYPE_CHECKING:
    from ledger.client.client import Client

_LATEST = ""  # in place of a run's name: the marker that names the ledger's newest run


def remember(client: "Client", run: str) -> None:
    """Call this once the run is in the ledger."""
    if client.is_remote:
        return
    markers, key = _markers(), _key(client, run)
    if key in markers:
        markers.touch(key)
    elif markers.add(key):
        markers.put(_key(client, _LATEST), run.encode())


def is_lost(client: "Client", run: str) -> bool:
    # The marker comes first: a run that another process starts meanwhile must not look lost.
    return _key(client, run) in _markers() and not _exists(client, run)


def loss_warning(client: "Client", run: str) -> str | None:
    """What to tell someone who is about to start `run`, if this is not the ledger that was here before."""
    lost = run if is_lost(client, run) else (_markers().get(_key(client, _LATEST)) or b"").decode()
    if not lost or not is_lost(client, lost):
        return None
    return (
        f"runtab: the earlier ledger, which had run {lost}, is gone, so its spending no longer counts. "
        "Restore it from a backup or with `runtab import`. "
        "To keep a ledger safe from `git clean`, set RUNTAB_STORE to a path outside the project."
    )


def _exists(client: "Client", run: str) -> bool:
    try:
        return bool(client.root_of(run))
    except (NoLedger, Refused):
        return False


def _markers() -> SideFiles:
    return SideFiles(state_folder() / "markers", days=365)


def _key(client: "Client", run: str) -> str:
    return f"{client.address}\n{run}"
