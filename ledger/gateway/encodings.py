"""Compressed bodies. They pass as they are, and the gateway reads a decoded copy."""

import zlib
from collections.abc import Callable
from functools import partial

from ledger.common.zstd import Frames, ZstdError
from ledger.gateway.errors import GatewayError

LARGEST_BODY = 64 * 2**20
MOST_EXPANSION = 100  # of a compressed request, once it is past a size that is cheap to read anyway
_CHEAP = 4 * 2**20
_SLICE = 1024  # which no encoding expands past 32 MiB
_MOST_FRAMES = 100_000  # each takes time, even an empty one

Decode = Callable[[bytes], bytes]
Undecodable = zlib.error, ZstdError
_DECODERS: dict[str, Callable[[], Decode]] = {
    "identity": lambda: bytes,
    "gzip": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS).decompress,
    "deflate": lambda: zlib.decompressobj().decompress,
    "zstd": lambda: partial(_unpacked, Frames(_MOST_FRAMES)),
}


def _unpacked(frames: Frames, data: bytes) -> bytes:
    return b"".join(frames.unpack(data))


def decoder(encoding: str | None) -> Decode | None:
    make = _DECODERS.get((encoding or "identity").strip().lower())
    return make() if make else None


def readable(accept_encoding: str) -> str:
    """Those of a client's encodings in which the gateway can meter an answer."""
    kept = [offer for offer in accept_encoding.split(",") if offer.partition(";")[0].strip().lower() in _DECODERS]
    return ",".join(kept).strip() or "identity"


def require_within_limit(size: int) -> None:
    if size > LARGEST_BODY:
        raise GatewayError(413, f"a request is at most {LARGEST_BODY // 2**20} MiB, compressed or not")


def decoded(body: bytes, encoding: str | None) -> bytes:
    if not encoding:
        return body
    if (decode := decoder(encoding)) is None:
        raise GatewayError(415, f"a request's content-encoding is one of {', '.join(_DECODERS)}")
    plain = bytearray()
    try:
        for start in range(0, len(body), _SLICE):
            plain += decode(body[start : start + _SLICE])
            require_within_limit(len(plain))
            if len(plain) > max(_CHEAP, MOST_EXPANSION * len(body)):
                raise GatewayError(
                    413, f"a compressed request may expand at most {MOST_EXPANSION} times; send it plain"
                )
    except Undecodable:
        raise GatewayError(400, "the request is not compressed as its content-encoding says") from None
    return bytes(plain)
