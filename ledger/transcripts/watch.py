"""Telling, without reading it, that a transcript and all that belongs to it are as they were."""

import glob
import os
import sys
import time
from functools import cache
from pathlib import Path

from msgspec import Struct

COARSEST_CLOCK = 2.0  # seconds: a file system may give one time to two changes this far apart

Stamp = tuple[int, int, int] | None


def stamp(path: str) -> Stamp:
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_ino, info.st_size, info.st_ctime_ns


class Listings:
    """The subagents' files that lie in each project's own folder. One check lists a folder once."""

    def __init__(self) -> None:
        self.agents_in = cache(lambda folder: sorted(glob.glob("agent-*.jsonl", root_dir=folder)))


class Watch(Struct):
    """What one scan depended on. A file is noted before it is read, so a change in between is not missed."""

    stamps: dict[str, Stamp] = {}
    absent: list[str] = []
    agents: dict[str, list[str]] = {}  # as in `Listings`
    until: float = sys.float_info.max  # when a scan could differ even with no change

    def file(self, path: Path) -> None:
        if found := stamp(name := str(path)):
            self.stamps.setdefault(name, found)
        else:
            self.absent.append(name)

    def folder(self, path: Path) -> None:
        """A new entry changes only a folder's time, so a time that is very recent proves nothing."""
        self.file(path)
        if (found := self.stamps.get(str(path))) and time.time() - found[2] / 1e9 < COARSEST_CLOCK:
            self.give_up()

    def give_up(self) -> None:
        self.until = 0

    def is_unchanged(self, listings: Listings, now: float) -> bool:
        # Plain loops: a check does this for every session that its tree has ever had.
        for name, was in self.stamps.items():
            if stamp(name) != was:
                return False
        for name in self.absent:
            if os.access(name, os.F_OK):
                return False
        for folder, names in self.agents.items():
            if listings.agents_in(folder) != names:
                return False
        return now < self.until
