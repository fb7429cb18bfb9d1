"""An agent may turn an old `NAME.jsonl` into `NAME.jsonl.zst`, and back. Both go by the plain name."""

import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

_FEED = 1024  # this much can unpack to 32 MB


def is_compressed(path: Path) -> bool:
    return path.name.endswith(".jsonl.zst")


def plain_name(name: str) -> str:
    return name.removesuffix(".zst") if name.endswith(".jsonl.zst") else name


def stored(path: Path) -> Path:
    """The file that holds a transcript now. While there are two, the plain one is whole."""
    if path.suffix == ".jsonl" and not os.path.exists(path) and os.path.exists(packed := f"{path}.zst"):
        return Path(packed)
    return path


def stored_with_status(path: Path) -> tuple[Path, os.stat_result]:
    try:
        return path, path.stat()
    except OSError:
        return (source := stored(path)), source.stat()


def opened(path: Path, buffer: int = io.DEFAULT_BUFFER_SIZE) -> BinaryIO:
    """Reading raises `EOFError` where a compressed file is cut or damaged."""
    file = io.FileIO(path)
    return io.BufferedReader(_Unpacked(file) if is_compressed(path) else file, buffer)


class _Unpacked(io.RawIOBase):
    """Seeks forward only. The library's own reader takes a cut file for a whole one."""

    def __init__(self, file: io.FileIO) -> None:
        self._file = file
        self._chunks, self._left, self._position = _unpack(self._file), memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        while self._position < offset and self._next(offset - self._position):
            pass
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()

    def _next(self, most: int) -> memoryview:
        left = self._left or memoryview(next(filter(None, self._chunks), b""))
        data, self._left = left[:most], left[most:]
        self._position += len(data)
        return data


def _unpack(file: io.FileIO) -> Iterator[bytes]:
    from ledger.common.zstd import Frames, ZstdError  # a hook process pays for every import

    frames = Frames()
    try:
        while data := file.read(_FEED):
            yield from frames.unpack(data)
    except ZstdError as error:
        raise EOFError(str(error)) from error
    if frames.is_within_a_frame:
        raise EOFError("the file ends within a frame")
