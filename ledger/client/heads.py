"""What this machine last saw of each run's tree. It goes with the run's next command, for the ledger to judge."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ledger.common.recent import Recent
from ledger.engine.boundary import Head
from ledger.system.environment import state_folder
from ledger.system.side_files import SideFiles

MOST_IN_MEMORY = 16_384


class Heads:
    """The files come before this process's own memory: another may have started the run anew, or told of its loss."""

    def __init__(self, store: str) -> None:
        self._store, self._files = store, SideFiles(state_folder() / "seen", days=365)
        self._kept: Recent[str, bytes] = Recent(MOST_IN_MEMORY)

    def has_seen(self, run: str) -> bool:
        return self._read(f"{self._store}\n{run}")[0] > 0

    @contextmanager
    def of(self, runs: Sequence[str]) -> Iterator[list[Head | None]]:
        """A head for the first command of each run. What the ledger makes of them in the block is kept."""
        before = {run: self._read(f"{self._store}\n{run}") for run in set(runs)}
        heads = {run: Head(*seen) for run, seen in before.items()}
        unsent = dict(heads)
        yield [unsent.pop(run, None) for run in runs]
        for run, head in heads.items():
            if (head.seq, head.hash) != before[run]:
                self._write(f"{self._store}\n{run}", head)

    def _read(self, key: str) -> tuple[int, str]:
        seq, _, digest = (self._files.get(key) or self._kept.get(key, b"0")).decode().partition(" ")
        return int(seq), digest

    def _write(self, key: str, head: Head) -> None:
        self._kept[key] = seen = f"{head.seq:020} {head.hash}".encode()  # of one length, so racing writers leave one
        self._files.put(key, seen)
