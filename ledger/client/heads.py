"""What this machine last saw of each run's tree. It goes with the run's next command, for the ledger to judge."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from struct import Struct
from zlib import crc32

from ledger.engine.boundary import Head
from ledger.system.variables import state_path

SLOTS = 16_384
_SLOT = Struct("<16sQ32s")  # which run, the seq and the hash
_SIZE = 64  # with its checksum


class Heads:
    """One file of slots, so that a new process knows what the last one saw. A run may take another's slot.

    The file comes before this process's own memory: another may have started the run anew, or told of its loss.
    """

    def __init__(self, store: str) -> None:
        self._store, self._path = store, os.path.join(state_path(), "heads")
        self._kept: dict[str, tuple[int, str]] = {}

    @contextmanager
    def of(self, runs: Sequence[str]) -> Iterator[list[Head | None]]:
        """A head for the first command of each run. What the ledger makes of them in the block is kept."""
        file = self._open()
        try:
            before = {run: self._read(file, run) for run in set(runs)}
            heads = {run: Head(*seen) for run, seen in before.items()}
            unsent = dict(heads)
            yield [unsent.pop(run, None) for run in runs]
            for run, head in heads.items():
                if (head.seq, head.hash) != before[run]:
                    self._write(file, run, head)
        finally:
            if file is not None:
                os.close(file)

    def _open(self) -> int | None:
        with suppress(OSError):
            if not os.path.exists(self._path):
                os.makedirs(os.path.dirname(self._path), exist_ok=True)
            return os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        return None

    def _slot(self, run: str) -> tuple[bytes, int]:
        name = sha256(f"{self._store}\n{run}".encode(errors="replace")).digest()[:16]
        return name, int.from_bytes(name) % SLOTS * _SIZE

    def _read(self, file: int | None, run: str) -> tuple[int, str]:
        name, offset = self._slot(run)
        with suppress(OSError):
            data = b"" if file is None else os.pread(file, _SIZE, offset)
            if data.startswith(name) and data == _sealed(data[: _SLOT.size]):
                _, seq, digest = _SLOT.unpack_from(data)
                return seq, digest.hex()
        return self._kept.get(run, (0, ""))

    def _write(self, file: int | None, run: str, head: Head) -> None:
        if len(self._kept) >= SLOTS:
            self._kept = {}
        self._kept[run] = head.seq, head.hash
        name, offset = self._slot(run)
        if file is not None:
            with suppress(OSError):
                os.pwrite(file, _sealed(_SLOT.pack(name, head.seq, bytes.fromhex(head.hash))), offset)


def _sealed(slot: bytes) -> bytes:
    return slot + b"%08x" % crc32(slot)
