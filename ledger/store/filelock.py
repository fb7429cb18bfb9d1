"""A lock between processes that queues its waiters, has a deadline, and dies with its holder."""

import fcntl
import os
import threading
from pathlib import Path

from ledger.common.errors import StoreError


class FileLock:
    """SQLite's own lock is polled, which starves writers; `flock` wakes them."""

    def __init__(self, path: Path, timeout: float) -> None:
        self._path, self._timeout = os.fspath(path), timeout

    def __enter__(self) -> None:
        self._file = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o666)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self._wait()

    def __exit__(self, *_: object) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)  # a close alone would leave it with a child that has the descriptor
        os.close(self._file)

    def _wait(self) -> None:
        # A blocking flock has no timeout, so a thread does the waiting. If it is given up on, the last
        # descriptor closes as soon as it gets the lock, which frees it again.
        acquired = threading.Event()
        try:
            threading.Thread(target=_block, args=(os.dup(self._file), acquired), daemon=True).start()
            if not acquired.wait(self._timeout):
                raise StoreError(
                    f"another process held {self._path} for over {self._timeout:g} s, so nothing was recorded; "
                    "resume or end it, and try again"
                )
        except BaseException:
            os.close(self._file)
            raise


def _block(file: int, acquired: threading.Event) -> None:
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
        acquired.set()
    finally:
        os.close(file)
