"""A digest of the work, which tells whether it has changed since a check saw it."""

import hashlib
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ledger.system.environment import FOLDER


def digest_of_work(store: str, plans: Sequence[Path]) -> str:
    """Of the files' contents, so a commit changes nothing. Our ledger and our own output are not work."""
    ledger, digest = os.path.abspath(store), hashlib.sha256()
    ours = [os.fstat(stream) for stream in (1, 2)]
    for path in sorted({*_work(), *plans, *(file for plan in plans for file in _under(plan))}):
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
