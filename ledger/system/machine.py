"""An id for this machine that outlasts its host name."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from ledger.system.environment import state_folder

SYSTEM_ID = Path("/etc/machine-id")


def machine_id() -> str | None:
    """`None` if there is nowhere to keep one.

    Containers of one image share the system's id, and machines may share a home folder, so it takes both.
    """
    if named := os.environ.get("RUNTAB_HOST"):
        return named
    try:
        own = _kept(state_folder() / "machine")
    except OSError:
        return None
    with suppress(OSError):
        own += SYSTEM_ID.read_bytes()
    return sha256(own).hexdigest()[:32]


def _kept(file: Path) -> bytes:
    with suppress(FileNotFoundError):
        return file.read_bytes()
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = file.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        draft.write_text(os.urandom(16).hex())
        with suppress(FileExistsError):  # of two processes, both take the first one's
            file.hardlink_to(draft)
    finally:
        draft.unlink(missing_ok=True)
    return file.read_bytes()
