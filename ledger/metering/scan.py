"""A transcript, or a folder of them, becomes sessions and gaps. The format is recognised from the content."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from ledger.agents import registry
from ledger.metering.extents import extent_of, joined
from ledger.rules.budget.calls import Extent
from ledger.rules.budget.gaps import MISSING, Gap
from ledger.transcripts.compressed import plain_name, stored
from ledger.transcripts.parser import Session
from ledger.transcripts.reader import TranscriptReader

IDLE_SECONDS = 24 * 3600
_OTHER_ARCHIVES = (".jsonl.gz", ".jsonl.bz2", ".jsonl.xz")

Ahead = Callable[[TranscriptReader, list[Path]], AbstractContextManager[object]]


class Scan(NamedTuple):
    sessions: list[Session]
    gaps: tuple[Gap, ...]
    deleted: bool = False  # every gap is a file that is not there
    denied: bool = False  # this user may not read some file
    finished: bool = False
    extents: dict[Gap, Extent] = {}  # of the gaps that belong to certain sessions
    owners: dict[Gap, list[str]] = {}  # the paths of those sessions, even if they leave the extent open

    def extents_to_store(self, gaps: Iterable[Gap]) -> dict[str, Extent]:
        """A reading keeps them by the gaps' words, so gaps that read alike share the widest."""
        alike = defaultdict(list)
        for gap in gaps:
            alike[gap.text].append(self.extents.get(gap, Extent()))
        return {text: extent for text, each in alike.items() if any(extent := reduce(joined, each))}


def scan(paths: Iterable[Path], deadline: float | None = None) -> Scan:
    """`deadline` is on the monotonic clock."""
    return scan_with(TranscriptReader(registry.formats(), deadline), paths)


def scan_with(reader: TranscriptReader, paths: Iterable[Path], ahead: Ahead = lambda *_: nullcontext()) -> Scan:
    """`ahead` may have other processes read a path's files."""
    sessions = []
    noted_by: dict[Gap, dict[str, Extent]] = defaultdict(dict)
    owned: Counter[Gap] = Counter()
    for path in paths:
        with reader.keeping(path), ahead(reader, entries := _entries(reader, path)):
            for entry in entries:
                noted, unfinished = len(reader.noted), reader.unfinished
                try:
                    session = reader.session(entry)
                except OSError as error:  # from looking for the files that belong to it
                    reader.failed(entry, error)
                    continue
                sessions += [session] if session else []
                # The unread rest of a file could have any model, on any day.
                if session and reader.unfinished == unfinished and (own := reader.noted[noted:]):
                    extent = extent_of(session)
                    for gap in own:
                        noted_by[gap][session.path] = extent
                    owned.update(own)
    deleted = {gap.kind for gap in reader.gaps} == {MISSING}
    idle = time.time() - reader.last_written > IDLE_SECONDS
    finished = bool(sessions) and (idle or all(session.has_ended for session in sessions))
    for gap in Counter(reader.noted) - owned:  # files in different folders may have one name
        noted_by.pop(gap, None)
    extents = {gap: span for gap, each in noted_by.items() if any(span := reduce(joined, each.values()))}
    owners = {gap: list(each) for gap, each in noted_by.items()}
    return Scan(sessions, tuple(reader.gaps), deleted, reader.denied, finished, extents, owners)


def has_content(path: Path) -> bool:
    """Whether an agent has begun to write there."""
    files = map(stored, _entries(TranscriptReader({}), path))
    return any(os.path.isfile(file) and os.path.getsize(file) for file in files)


def _entries(reader: TranscriptReader, path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path.parent / plain_name(path.name)]
    found = []
    for file in reader.files_under(path):
        if registry.is_transcript(file.name):
            found.append(file)
        elif _is_other_archive(file):
            reader.unreadable(file, "it is compressed, and only zstd is read; unpack it")
    if not found:
        reader.gap(path, MISSING, "the folder has no transcripts")
    # Sessions first, so that each takes its subagents with it.
    return sorted(found, key=lambda file: file.name.startswith("agent-"))


def _is_other_archive(file: Path) -> bool:
    """A transcript that is kept only in a form that is not read."""
    is_archive = file.name.endswith(_OTHER_ARCHIVES) and registry.is_transcript(file.stem)
    return is_archive and not os.path.exists(stored(file.with_suffix("")))


def usual_folders() -> list[Path]:
    """Whether or not they exist."""
    return [folder for agent in registry.AGENTS for folder in agent.folders()]


def folders_in_use() -> list[Path]:
    """One that this user may not read is kept, so that it shows as a gap."""
    in_use = (folder for folder in _existing() if has_content(folder) or not os.access(folder, os.R_OK))
    return list(dict.fromkeys(folder.resolve() for folder in in_use))


def _existing() -> Iterator[Path]:
    for agent in registry.AGENTS:
        for folder in filter(os.path.isdir, agent.folders()):
            is_searched = agent.transcripts_within and os.access(folder, os.R_OK)
            yield from sorted(folder.glob(agent.transcripts_within)) if is_searched else [folder]
