"""Zstandard, read as it arrives."""

import sys
from collections.abc import Iterator

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ZstdError = zstd.ZstdError
compress, decompress = zstd.compress, zstd.decompress


class Frames:
    """The library's decompressor stops at the end of a frame, but a file or a body may have several."""

    def __init__(self, most: int = sys.maxsize) -> None:
        self._frame: zstd.ZstdDecompressor | None = None
        self._left = most

    @property
    def is_within_a_frame(self) -> bool:
        return self._frame is not None

    def unpack(self, data: bytes) -> Iterator[bytes]:
        while data:
            if self._frame is None:
                if not self._left:
                    raise ZstdError("too many frames")
                self._frame, self._left = zstd.ZstdDecompressor(), self._left - 1
            yield self._frame.decompress(data)
            if not self._frame.eof:
                return
            data, self._frame = self._frame.unused_data, None
