"""What this machine last saw of each run's tree. It goes with the run's next command, for the ledger to judge."""

import time
from typing import NamedTuple
from weakref import finalize

from ledger.common.recent import Recent
from ledger.engine.boundary import Head
from ledger.system.environment import state_folder
from ledger.system.side_files import SideFiles

MOST_IN_MEMORY = 16_384
SAVE_SECONDS = 1  # a write for every command would slow the ledger's own commits by a sixth


class Seen(NamedTuple):
    seq: int
    hash: str
    in_file: bytes | None  # what its file had when this process last looked
    saved_at: float


class Heads:
    """A file that has changed comes before this process's memory: another may have started the run anew."""

    def __init__(self, store: str) -> None:
        self._store, self._files = store, SideFiles(state_folder() / "seen", days=365)
        self._kept: Recent[str, Seen] = Recent(MOST_IN_MEMORY)
        self._unsaved: dict[str, Seen] = {}
        finalize(self, _save_all, self._files, self._unsaved)

    def seen(self, run: str) -> Seen:
        key = f"{self._store}\n{run}"
        in_file, kept = self._files.get(key), self._kept.get(key)
        if kept and in_file in (None, kept.in_file):
            return kept
        seq, _, digest = (in_file or b"0").decode().partition(" ")
        return Seen(int(seq), digest, in_file, -SAVE_SECONDS)

    def keep(self, run: str, head: Head, before: Seen) -> None:
        """What the ledger has made of the head that was sent."""
        if head.hash == before.hash:
            return
        key = f"{self._store}\n{run}"
        if 0 < before.seq < head.seq and time.monotonic() < before.saved_at + SAVE_SECONDS:
            self._kept[key] = self._unsaved[key] = Seen(head.seq, head.hash, before.in_file, before.saved_at)
        else:
            self._files.put(key, text := _text(head))
            self._kept[key] = Seen(head.seq, head.hash, text, time.monotonic())
            self._unsaved.pop(key, None)

    def save(self) -> None:
        _save_all(self._files, self._unsaved)


def _text(head: Head | Seen) -> bytes:
    return f"{head.seq:020} {head.hash}".encode()  # of one length, so racing writers leave one


def _save_all(files: SideFiles, unsaved: dict[str, Seen]) -> None:
    for key in list(unsaved):
        if (seen := unsaved.pop(key, None)) and files.get(key) == seen.in_file:
            files.put(key, _text(seen))
