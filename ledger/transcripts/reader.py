"""Reads each file from where the last read stopped, and keeps its place between processes."""

import os
import stat
import time
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import zip_longest
from operator import or_
from pathlib import Path
from typing import Any, BinaryIO, Generic, NamedTuple, TypeVar
from zlib import crc32

import msgspec

from ledger.common.text import one_of
from ledger.rules.budget.gaps import MISSING, UNREAD, UNREADABLE, Gap
from ledger.system import cache
from ledger.system.environment import cache_folder
from ledger.transcripts.compressed import is_compressed, opened, plain_name, stored, stored_with_status
from ledger.transcripts.gaps import gap_in
from ledger.transcripts.parser import Parser, Session
from ledger.transcripts.watch import Listings, Watch, stamp

LONGEST_LINE = 64 * 1024 * 1024
_STRIDE = 1024 * 1024  # how much is read between looks at the clock
_LINES_NAMED = 5
_PRUNE_SECONDS = 24 * 3600
N = TypeVar("N", bound=Parser)


class Format(NamedTuple):
    """How one agent's transcripts are read."""

    parser: type[Parser]
    session: Callable[["TranscriptReader", Path, Any], Session]  # from a file and its parser, with its subagents
    is_watched: bool = False  # `session` notes in `reader.watch` all that it depends on, so a rescan can be spared


Formats = Mapping[str, Format]  # by the agent's title. A file has the first that recognises it.


class Bookmark(msgspec.Struct, Generic[N]):
    parsed: N | None = None
    version: tuple[int, int, int] = (0, 0, 0)  # inode, size and change time, once the file is read to its end
    offset: int = 0  # the end of the last line that was taken
    edges: int = 0  # a checksum of the bytes at the start and before `offset`, which shows a rewritten file
    lines: int = 0
    unreadable: list[tuple[int, int]] = []  # the number and the checksum of each of the first such lines
    unreadable_count: int = 0
    damage: int = 0  # a checksum of them all
    cut: int | None = None  # a checksum of the last line, if that is cut short

    def take(self, line: bytes, parsers: Iterable[type[N]]) -> bool:
        try:
            if not line.isascii():
                line.decode()  # the parsers skip most fields, and would miss damage there
            if self.parsed is None:
                line = line.removeprefix(BOM_UTF8)
                fields = msgspec.json.decode(line, type=dict)
                self.parsed = next((kind() for kind in parsers if kind.recognises(fields)), None)
            if self.parsed is not None:
                self.parsed.take(line)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            return not line.strip()
        return True


Bookmarks = dict[bytes, Bookmark[Parser]]


def bookmarks_type(formats: Formats) -> type[Bookmarks]:
    """What saved bookmarks are decoded as."""
    parsers = reduce(or_, (each.parser for each in formats.values()))
    return dict[bytes, Bookmark[parsers]]  # type: ignore[valid-type]


def load_bookmarks(source: Path, formats: Formats) -> Bookmarks:
    return cache.load(_saved(source), bookmarks_type(formats)) or {}


def save_bookmarks(source: Path, bookmarks: Bookmarks) -> None:
    saved = _saved(source)
    cache.save(saved, bookmarks)
    with suppress(OSError):
        _prune_if_due(saved.parent)


def _saved(source: Path) -> Path:
    return cache_folder() / "transcripts" / cache.file_name(str(source))


def _prune_if_due(folder: Path) -> None:
    """Once a day, the bookmarks go whose files are all deleted, and those that other code wrote."""
    done, before = folder / "pruned", time.time() - _PRUNE_SECONDS
    if done.exists() and done.stat().st_mtime > before:
        return
    done.touch()
    for saved in folder.iterdir():
        if saved.stat().st_mtime < before:
            files = cache.load(saved, dict[bytes, msgspec.Raw]) or {}
            if not any(map(os.path.exists, files)):
                saved.unlink(missing_ok=True)


class TranscriptReader:
    """The files of one reading, and the gaps found in them."""

    def __init__(self, formats: Formats, deadline: float | None = None) -> None:
        self.formats, self._parsers = formats, [each.parser for each in formats.values()]
        self.shared: dict[object, Any] = {}  # what a format keeps from one session of this reading to the next
        self.gaps: dict[Gap, None] = {}
        self.noted: list[Gap] = []  # every gap in the order found, with repeats
        self.unfinished = 0  # files that were not read to their end
        self.denied = False
        self.last_written = 0.0
        self.taken: dict[Path, Parser | None] = {}
        self.listings, self.watch = Listings(), Watch()
        self.only_new = False  # a session may leave out the calls that its parsers do not have as new
        self.is_over = False  # the session is known to have ended, so no answer is on its way
        self._deadline, self._has_read = deadline, False
        self._old: Bookmarks = {}
        self._new: Bookmarks = {}
        self._moved = False
        self._expected: dict[Path, Iterator[tuple[Path, Bookmarks | None]]] = {}

    @contextmanager
    def keeping(self, source: Path) -> Iterator["TranscriptReader"]:
        """The bookmarks of all that one transcript or folder leads to share a cache file."""
        self._old, self._new, self._moved = load_bookmarks(source, self.formats), {}, False
        yield self
        if self._moved:
            save_bookmarks(source, self._new)

    def unread(self, path: Path) -> int:
        """The size of a file that has never been read, and 0 for any other."""
        if bytes(path) in self._old or path in self.taken:
            return 0
        source, info = stored_with_status(path)
        return 0 if bytes(source) in self._old else info.st_size

    @property
    def bookmarks(self) -> Bookmarks:
        return self._new

    @property
    def has_moved(self) -> bool:
        return self._moved

    def expect(self, files: list[Path], deliveries: Iterator[Bookmarks]) -> None:
        """Another process reads these, and delivers the bookmark of each in turn. It may stop short."""
        self._expected |= dict.fromkeys(files, zip_longest(files, deliveries))

    def gap(self, path: Path, kind: str, problem: str, of: Iterable[object] = ()) -> Gap:
        gap = gap_in(path.name, kind, problem, of)
        self.gaps[gap] = None
        self.noted.append(gap)
        return gap

    def unreadable(self, path: Path, problem: str) -> None:
        """All that is written to such a file is lost too."""
        self.gap(path, UNREADABLE, problem, (stamp(str(stored(path))) or ())[1:2])

    def failed(self, path: Path, error: OSError) -> None:
        self.denied |= isinstance(error, PermissionError)
        if isinstance(error, FileNotFoundError):
            self.gap(path, MISSING, "the file is missing")
        else:
            self.unreadable(path, str(error.strerror))
            self.watch.give_up()  # it may pass

    def parse(self, path: Path) -> Parser | None:
        if path not in self.taken:
            self.watch.file(path)
            try:
                self.taken[path] = self._read(path)
            except OSError as error:
                self.failed(path, error)
                self.taken[path] = None
            if self.taken[path] is None:
                self.watch.file(Path(f"{path}.zst"))
        return self.taken[path]

    def session(self, path: Path) -> Session | None:
        """`None` if it is no transcript, or has been read already, as part of another session."""
        parsed = None if path in self.taken else self.parse(path)
        found = next((each for each in self.formats.values() if isinstance(parsed, each.parser)), None)
        if found and not found.is_watched:
            self.watch.give_up()
        return found.session(self, path, parsed) if found else None

    def parse_as(self, kind: type[N], path: Path) -> N | None:
        parsed = self.parse(path)
        if parsed is not None and not isinstance(parsed, kind):
            self.unreadable(path, "it is not in the format of its session")
        return parsed if isinstance(parsed, kind) else None

    def files_under(self, folder: Path) -> Iterator[Path]:
        def unlisted(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                self.failed(Path(error.filename), error)

        self.watch.folder(folder)
        for parent, folders, names in os.walk(folder, onerror=unlisted):
            self.watch.folder(Path(parent))
            folders.sort()
            yield from map(Path(parent).joinpath, sorted(set(map(plain_name, names))))

    def _read(self, path: Path) -> Parser | None:
        while path in self._expected:
            delivered, bookmarks = next(self._expected[path])
            del self._expected[delivered]
            self._old |= bookmarks or {}
            self._moved = True
        source, info = stored_with_status(path)
        if source is not path:
            self.watch.give_up()
        if not stat.S_ISREG(info.st_mode):
            raise OSError(0, "it is not a regular file")
        key, self.last_written = bytes(source), max(self.last_written, info.st_mtime)
        mark = self._old.get(key) or Bookmark()
        version = info.st_ino, info.st_size, info.st_ctime_ns
        if mark.version != version and not self._out_of_time():
            # An offset counts unpacked bytes, so a compressed file is checked at its own two ends.
            end = info.st_size if is_compressed(source) else None
            with opened(source, _STRIDE) as file:
                same_size, edge = mark.version[1] == info.st_size, end or mark.offset
                if same_size or edge > info.st_size or _edges(file, edge) != mark.edges:
                    mark = Bookmark()
                try:
                    mark.version = version if self._advance(file, mark) else (0, 0, 0)
                except EOFError:
                    mark.version, mark.cut = version, info.st_size
                mark.edges = _edges(file, end or mark.offset)
            self._moved = True
        self._new[key] = mark
        self._report(path, mark, finished=mark.version == version)
        return mark.parsed

    def _advance(self, file: BinaryIO, mark: Bookmark[Parser]) -> bool:
        """False if time ran out first."""
        file.seek(mark.offset)
        mark.cut, look_at = None, mark.offset + _STRIDE
        while line := file.readline(LONGEST_LINE):
            if not mark.offset and line.removeprefix(BOM_UTF8).strip() == b"{":
                line += file.read(LONGEST_LINE)  # one JSON document, laid out over many lines
            if mark.take(line, self._parsers):
                mark.offset += len(line)  # `tell` is a system call
            else:
                while len(line) >= LONGEST_LINE and not line.endswith(b"\n"):
                    line = file.readline(LONGEST_LINE)
                checksum = crc32(line.rstrip())
                if not line.endswith(b"\n"):
                    mark.cut = checksum  # its writer may yet finish it
                    break
                mark.unreadable = [*mark.unreadable, (mark.lines + 1, checksum)][:_LINES_NAMED]
                mark.damage = crc32(line, mark.damage)
                mark.unreadable_count += 1
                mark.offset = file.tell()
            mark.lines += line.endswith(b"\n")
            if mark.offset > look_at:
                self._has_read, look_at = True, mark.offset + _STRIDE
                if self._out_of_time():
                    return False
        self._has_read = True
        return True

    def _out_of_time(self) -> bool:
        # Every reading gets somewhere, however short its time.
        return self._has_read and self._deadline is not None and time.monotonic() > self._deadline

    def _report(self, path: Path, mark: Bookmark[Parser], *, finished: bool) -> None:
        for number, checksum in [*mark.unreadable, *([] if mark.cut is None else [(mark.lines + 1, mark.cut)])]:
            self.gap(path, "unreadable-line", f"line {number} is cut or unreadable", [f"{number} {checksum}"])
        if (more := mark.unreadable_count - _LINES_NAMED) > 0:
            self.gap(path, "unreadable-lines", f"{more} more lines are unreadable", [f"{more} {mark.damage}"])
        if not finished:
            self.unfinished += 1
            self.watch.give_up()
            problem = f"the read reached its time limit at byte {mark.offset:,}; the next one goes on from there"
            self.gap(path, UNREAD, problem, [f"{mark.offset} {stamp(str(stored(path)))}"])
        elif mark.parsed is None:
            problem = f"it is not a {one_of(sorted(self.formats))} transcript" if mark.offset else "it is empty"
            self.unreadable(path, problem)


def _edges(file: BinaryIO, offset: int) -> int:
    size = min(offset, 4096)
    return crc32(os.pread(file.fileno(), size, 0) + os.pread(file.fileno(), size, offset - size))


def first_line(path: Path) -> bytes:
    """Enough to tell whose file it is, without reading other sessions."""
    try:
        with opened(stored(path)) as file:
            return file.readline(LONGEST_LINE).removeprefix(BOM_UTF8)
    except (OSError, EOFError):
        return b""
