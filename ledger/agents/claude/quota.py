"""Where Claude Code shows a subscription's quota: in its stream of events, and to its status line."""

from ledger.rules.budget.quota import QuotaReadings, Window, reading_of

_WINDOWS: dict[str, Window] = {"five_hour": "five_hour", "seven_day": "week"}


def in_event(event: object) -> QuotaReadings:
    match event:
        case {"type": "rate_limit_event", "rate_limit_info": {"unifiedWindows": dict(windows)}}:
            return _readings(windows, "utilization", "resetsAt", whole=1)
    return ()


def in_status_line(given: object) -> QuotaReadings:
    match given:
        case {"rate_limits": dict(windows)}:
            return _readings(windows, "used_percentage", "resets_at", whole=100)
    return ()


def _readings(windows: dict[str, object], used: str, resets: str, whole: int) -> QuotaReadings:
    return tuple(
        reading
        for name, each in windows.items()
        if isinstance(each, dict)
        for reading in reading_of(_WINDOWS.get(name), each.get(used), each.get(resets), whole=whole)
    )
