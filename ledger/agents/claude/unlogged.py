"""Claude Code: proof in a session's files that it spent more than they count."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from ledger.agents.claude.lines import ClaudeParser
from ledger.agents.claude.totals import Span
from ledger.rules.budget.call_ids import CallId
from ledger.transcripts.parser import Calls

LONGEST_ANSWER = timedelta(minutes=10)
# Older versions miss the count of many a short remark. Without this slack, nearly all their sessions would be unknown.
SLACK_TOKENS = 125  # for one answer
SLACK_SHARE = 0.05  # of a session's output


def disproved(calls: Calls, fewest: dict[CallId, int]) -> dict[CallId, int]:
    """Those of the `fewest` output tokens of calls that are more than was logged, if that is beyond the slack."""
    short = {key: missing for key, least in fewest.items() if (missing := least - calls[key].tokens.output) > 0}
    if (in_all := sum(short.values())) > SLACK_TOKENS and (
        max(short.values()) > SLACK_TOKENS or in_all > SLACK_SHARE * sum(call.tokens.output for call in calls.values())
    ):
        return {key: fewest[key] for key in short}
    return {}


def is_streaming(parsed: ClaudeParser, call_id: CallId) -> bool:
    """A subagent's lines are written as its answer arrives, and only the last of them has the count."""
    return bool(parsed.ids.unfinished and parsed.ids.unfinished[0] == call_id and _is_recent(parsed.calls[call_id].at))


def in_flight(family: dict[Path, ClaudeParser], main: ClaudeParser) -> set[CallId]:
    """The requests whose answers may yet come: each file's latest, if it is recent and the client has not exited."""
    exited = main.totals.each and main.totals.each[-1].resumed_at is None
    latest = (each.requests for each in family.values() if each.requests.latest in each.requests.unanswered)
    return set() if exited else {key for each in latest if (key := each.latest) and _is_recent(each.unanswered[key].at)}


def _is_recent(at: str) -> bool:
    now = datetime.now(UTC)
    return f"{now - LONGEST_ANSWER:%FT%T}" < at < f"{now + LONGEST_ANSWER:%FT%T}"


def unlogged_compactions(family: dict[Path, ClaudeParser], paid: list[Span]) -> list[str]:
    """The times of the compactions whose call is in no file, and in none of the client's totals."""
    left = sorted({line: at for parsed in family.values() for line, at in parsed.compactions.items()}.values())
    logged = [
        max(call.at for call in parsed.calls.values())
        for path, parsed in family.items()
        if path.name.startswith("agent-acompact") and parsed.calls
    ]
    for called_at in logged:
        if left:
            left.remove(next((at for at in left if at >= called_at), left[-1]))
    return [at for at in left if not any(span.has_line(at) for span in paid)]
