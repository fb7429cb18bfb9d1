"""Where the resident process listens. The hook loads this at every call, so it imports next to nothing."""

import os
import sys
from zlib import crc32

import ledger
from ledger.system.variables import state_path

PACKAGE = os.path.dirname(ledger.__file__)
TAKEN = b" "  # what a worker says as soon as it has a call. Then comes the answer, as a line of JSON.


def folder() -> str:
    return os.path.join(state_path(), "resident")


def name() -> str:
    """Hooks share a process only if they agree in all that a call cannot bring with it."""
    namespaces = [os.readlink(link) for link in ("/proc/self/ns/mnt", "/proc/self/ns/net") if os.path.islink(link)]
    python = sys.executable, sys.version, sys.getfilesystemencoding(), os.environ.get("PYTHONPATH")
    same = PACKAGE, python, os.uname().nodename, namespaces, os.getgid(), os.getgroups()
    return f"{crc32(ascii(same).encode()):08x}"


class InFolder:
    """A socket's path holds about 100 bytes and a home folder may be longer, so the socket is named from inside."""

    def __enter__(self) -> None:
        self._back = os.getcwd()
        os.chdir(folder())
        found = os.stat(".")
        if found.st_uid != os.getuid() or found.st_mode & 0o077:
            os.chdir(self._back)
            raise PermissionError(f"{folder()} is open to other users")

    def __exit__(self, *_: object) -> None:
        os.chdir(self._back)
