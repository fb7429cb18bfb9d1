"""The files of `loop`, which are outside the project."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ledger.common.errors import Refused
from ledger.system.environment import state_folder
from ledger.system.side_files import SideFiles


class Desk(NamedTuple):
    log: BinaryIO  # all that the agents and the commands print
    findings: Path  # of a failed review, until an agent has mended them


@contextmanager
def desk_of(store: str, run: str) -> Iterator[Desk]:
    """Only one loop has it at a time."""
    loops, key = SideFiles(state_folder() / "loops", days=90), f"{store}\n{run}"
    folder = loops.path(key)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    loops.touch(key)
    loops.prune()
    with open(folder / "output.log", "ab", buffering=0) as log:
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(f"another loop is at work on {run}; its output is in {log.name}") from None
        yield Desk(log, folder / "findings.txt")
