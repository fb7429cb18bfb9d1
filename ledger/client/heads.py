"""What this machine last saw of each run's tree. It goes with the run's next command, for the ledger to judge."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple
from weakref import finalize

from ledger.common.recent import Recent
from ledger.engine.boundary import Head
from ledger.system.environment import state_folder
from ledger.system.side_files import SideFiles

MOST_IN_MEMORY = 16_384
SAVE_SECONDS = 1  # a write for every command would slow the ledger's own commits by a sixth


class _Seen(NamedTuple):
    seq: int
    hash: str
    in_file: bytes | None  # what its file had when this process last looked
    saved_at: float


class Heads:
    """A file that has changed comes before this process's memory: another may have started the run anew."""

    def __init__(self, store: str) -> None:
        self._store, self._files = store, SideFiles(state_folder() / "seen", days=365)
        self._kept: Recent[str, _Seen] = Recent(MOST_IN_MEMORY)
        self._unsaved: dict[str, _Seen] = {}
        finalize(self, _save_all, self._files, self._unsaved)

    def has_seen(self, run: str) -> bool:
        return self._read(f"{self._store}\n{run}").seq > 0

    @contextmanager
    def of(self, runs: Sequence[str]) -> Iterator[list[Head | None]]:
        """A head for the first command of each run. What the ledger makes of them in the block is kept."""
        before = {run: self._read(f"{self._store}\n{run}") for run in set(runs)}
        heads = {run: Head(seen.seq, seen.hash) for run, seen in before.items()}
        unsent = dict(heads)
        yield [unsent.pop(run, None) for run in runs]
        for run, head in heads.items():
            if head.hash != before[run].hash:
                self._keep(f"{self._store}\n{run}", head, before[run])

    def save(self) -> None:
        _save_all(self._files, self._unsaved)

    def _read(self, key: str) -> _Seen:
        in_file, kept = self._files.get(key), self._kept.get(key)
        if kept and in_file in (None, kept.in_file):
            return kept
        seq, _, digest = (in_file or b"0").decode().partition(" ")
        return _Seen(int(seq), digest, in_file, -SAVE_SECONDS)

    def _keep(self, key: str, head: Head, before: _Seen) -> None:
        if 0 < before.seq < head.seq and time.monotonic() < before.saved_at + SAVE_SECONDS:
            self._kept[key] = self._unsaved[key] = _Seen(head.seq, head.hash, before.in_file, before.saved_at)
        else:
            self._files.put(key, text := _text(head))
            self._kept[key] = _Seen(head.seq, head.hash, text, time.monotonic())
            self._unsaved.pop(key, None)


def _text(head: Head | _Seen) -> bytes:
    return f"{head.seq:020} {head.hash}".encode()  # of one length, so racing writers leave one


def _save_all(files: SideFiles, unsaved: dict[str, _Seen]) -> None:
    for key in list(unsaved):
        if (seen := unsaved.pop(key, None)) and files.get(key) == seen.in_file:
            files.put(key, _text(seen))
