"""The files of `loop`: its own, which are outside the project, and a digest of the work."""

import fcntl
import hashlib
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ledger.common.errors import Refused
from ledger.system.cache import file_name
from ledger.system.environment import FOLDER, state_folder


class Desk(NamedTuple):
    log: BinaryIO  # all that the agents and the commands print
    findings: Path  # of a failed review, until an agent has mended them


@contextmanager
def desk_of(store: str, run: str) -> Iterator[Desk]:
    """Only one loop has it at a time."""
    folder = state_folder() / "loops" / file_name(f"{store}\n{run}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(folder / "output.log", "ab", buffering=0) as log:
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(f"another loop is at work on {run}; its output is in {log.name}") from None
        yield Desk(log, folder / "findings.txt")


def digest_of_work(store: str, plan: Path) -> str:
    """Of the files' contents, so a commit changes nothing. Our ledger and our own output are not work."""
    ledger, digest = os.path.abspath(store), hashlib.sha256()
    ours = [os.fstat(stream) for stream in (1, 2)]
    for path in sorted({*_work(), *_under(plan.absolute()), plan.absolute()}):
        with suppress(OSError):  # deleted, or unreadable
            if str(path).startswith(ledger) or any(os.path.samestat(path.lstat(), each) for each in ours):
                continue
            if path.is_symlink():
                digest.update(b"%b\0%b\0" % (bytes(path), bytes(path.readlink())))
            elif path.is_file():
                with open(path, "rb") as file:
                    digest.update(b"%b\0%b" % (bytes(path), hashlib.file_digest(file, "sha256").digest()))
    return digest.hexdigest()


def _work() -> Iterator[Path]:
    top = _git(Path.cwd(), "rev-parse", "--show-toplevel")
    return _under(Path.cwd()) if top is None else _in_git(Path(top.removesuffix("\n")))


def _in_git(folder: Path) -> Iterator[Path]:
    names = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--exclude", f"{FOLDER}/")
    for path in (folder / name for name in (names or "").split("\0") if name):
        is_a_submodule = path != folder and not path.is_symlink() and os.path.exists(path / ".git")
        yield from _in_git(path) if is_a_submodule else [path]


def _under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in (FOLDER, ".git")]
        yield from (Path(parent, name) for name in names)


def _git(folder: Path, *words: str) -> str | None:
    # The agent can write git's settings, and a monitor that is named there would run with our keys.
    argv = ["git", "-c", "core.fsmonitor=false", *words]
    with suppress(OSError, subprocess.CalledProcessError):
        return os.fsdecode(subprocess.run(argv, cwd=folder, capture_output=True, check=True).stdout)
    return None
