"""Where Codex shows a subscription's quota: the `rate_limits` of the `token_count` events in its rollout."""

import json
import os
from contextlib import suppress

from ledger.rules.budget.quota import QuotaReadings, reading_of, window_lasting

_TAIL = 2**20


def in_rollout(path: str) -> QuotaReadings:
    """The latest. A model may have a limit of its own, under another id, which is not the subscription's."""
    with suppress(OSError), open(path, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL))
        for line in reversed(file.read(_TAIL).split(b"\n")):
            if b'"rate_limits"' in line and (found := _in_line(line)):
                return found
    return ()


def _in_line(line: bytes) -> QuotaReadings:
    with suppress(ValueError, RecursionError):
        match json.loads(line):
            case {"payload": {"rate_limits": dict(limits)}} if limits.get("limit_id") in (None, "codex"):
                return _reading(limits.get("primary")) + _reading(limits.get("secondary"))
    return ()


def _reading(window: object) -> QuotaReadings:
    match window:
        case {"window_minutes": minutes, "used_percent": used, "resets_at": resets}:
            return reading_of(window_lasting(minutes), used, resets)
    return ()
