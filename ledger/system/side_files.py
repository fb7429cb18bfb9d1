"""Small files kept beside the ledger, each under a key, and deleted once they have gone unused for long.

Nothing may depend on one: where they cannot be written or read, they are simply not there.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from zlib import crc32

from ledger.system.cache import file_name

DAY = 86_400
_SMALL = 256


class SideFiles:
    """A folder of them. One is kept for at least `days` after it was last written or touched."""

    def __init__(self, folder: Path, days: int) -> None:
        self.folder, self._name, self._seconds = folder, str(folder), days * DAY

    def __contains__(self, key: str) -> bool:
        return os.path.exists(self.path(key))

    def path(self, key: str) -> Path:
        """For a caller that writes the file itself, and then calls `prune`."""
        return Path(_path(self._name, key))

    def get(self, key: str) -> bytes | None:
        return _read(_path(self._name, key))

    def values(self) -> Iterator[bytes]:
        with suppress(OSError):
            yield from filter(None, map(_read, self.folder.iterdir()))

    def put(self, key: str, value: bytes) -> None:
        # In place, since a rename would make the file system flush it. The checksum shows a write that was torn.
        with suppress(OSError), open(self._open(key), "wb", buffering=0) as file:
            file.write(_checksum(value) + value)
            file.truncate()

    def add(self, key: str) -> bool:
        """True for the one process that adds it first."""
        with suppress(OSError):
            os.close(self._create(key, os.O_EXCL))
            return True
        return False

    def touch(self, key: str) -> None:
        with suppress(OSError):
            os.utime(self.path(key))

    def age(self, key: str) -> float:
        """In seconds."""
        with suppress(OSError):
            return time.time() - os.path.getmtime(self.path(key))
        return float("inf")

    def remove(self, key: str) -> None:
        with suppress(OSError):
            self.path(key).unlink()

    def prune(self) -> None:
        """Deletes what has expired. It looks at most once a day."""
        looked, now = self.folder.with_name(f".{self.folder.name}.pruned"), time.time()
        with suppress(OSError):
            if looked.exists() and abs(now - looked.stat().st_mtime) < DAY:
                return
            looked.touch()
            for path in self.folder.iterdir():
                with suppress(OSError):
                    if now - path.lstat().st_mtime > self._seconds:
                        _delete(path)

    def _open(self, key: str) -> int:
        try:
            return os.open(self.path(key), os.O_WRONLY)
        except FileNotFoundError:
            return self._create(key)

    def _create(self, key: str, flags: int = 0) -> int:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.prune()
        return os.open(self.path(key), os.O_WRONLY | os.O_CREAT | flags, 0o600)


@lru_cache(maxsize=1024)  # a runner asks for the same one at every command
def _path(folder: str, key: str) -> str:
    return os.path.join(folder, file_name(key))


def _read(path: Path | str) -> bytes | None:
    try:
        file = os.open(path, os.O_RDONLY)  # a file object takes twice as long, and a runner reads one at every command
        try:
            if len(data := os.read(file, _SMALL)) == _SMALL:
                data += os.read(file, os.fstat(file).st_size)
        finally:
            os.close(file)
    except OSError:
        return None
    return data[8:] if data[:8] == _checksum(data[8:]) else None


def _checksum(value: bytes) -> bytes:
    return b"%08x" % crc32(value)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        import shutil  # the hook pays for every import

        shutil.rmtree(path)
    else:
        path.unlink()
