"""Claude Code: a session's file with those of its subagents, and any proof that it spent more than they count."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import chain
from pathlib import Path

from msgspec import MsgspecError
from msgspec.json import decode
from msgspec.structs import replace

from ledger.agents.claude.calls import renamed
from ledger.agents.claude.lines import ClaudeParser
from ledger.agents.claude.totals import Span
from ledger.common.text import path_as_text
from ledger.providers.usage import name_of
from ledger.rules.budget.call_ids import CallId
from ledger.rules.budget.calls import Tokens
from ledger.rules.budget.gaps import MISSING, SERVER_TOOL
from ledger.transcripts.parser import Calls, FillableGap, Session, add_call, made_by, named
from ledger.transcripts.reader import Format, TranscriptReader, first_line

LONGEST_ANSWER = timedelta(minutes=10)
# Older versions miss the count of many a short remark. Without this slack, nearly all their sessions would be unknown.
SLACK_TOKENS = 125  # for one answer
SLACK_SHARE = 0.05  # of a session's output


def session(reader: TranscriptReader, entry: Path, main: ClaudeParser) -> Session:
    family, reports = _family(reader, entry, main)
    if reader.only_new and not main.totals.each:  # what a total pays for depends on every call
        family = _with_only_new_calls(family, reports)
    # A file's ids must not clash with the calls of the files that this reading has been through.
    calls, new_ids = _merged(family, reports, reader.shared.setdefault(ClaudeParser, {}))

    # A call that was cut off is in no total, and so says nothing of where one begins.
    cut = {last[0] for parsed in family.values() if parsed is not main and (last := parsed.ids.unfinished)}
    paid = main.totals.spans(call for key, call in calls.items() if key not in cut)
    places = {new_ids[entry].get(key, key): place for place, key in enumerate(main.calls)} if paid else {}
    covered = {key for span in paid for key, call in calls.items() if span.has_call(call.at, places.get(key))}

    fewest = {
        call_id: sum(sizes)
        for path, parsed in family.items()
        for key, sizes in parsed.written.items()
        if (call_id := new_ids[path].get(key, key)) not in covered and not _is_streaming(parsed, key)
    }
    if any(
        _is_streaming(parsed, last[0])
        for parsed in family.values()
        if (last := parsed.ids.unfinished) and last[0] in parsed.written
    ):
        reader.watch.give_up()  # time alone ends that
    fillable = []
    if floors := _disproved(calls, fewest):
        problem = f"the text of {len(floors)} of its answers is too long for the output tokens logged"
        gap = reader.gap(entry, "low-counts", problem, floors.items())
        fillable.append(FillableGap(gap.key, counts_of=tuple(floors)))
    for key, output in floors.items():
        calls[key] = replace(calls[key], tokens=calls[key].tokens._replace(output=output))
    if compactions := _unlogged_compactions(family, paid):
        problem = f"no call is logged for {len(compactions)} of its compactions"
        fillable.append(FillableGap(reader.gap(entry, "compactions", problem, compactions).key, len(compactions)))
    _note_unpriced(reader, entry, family)
    if main.lacks_result:
        problem = "this printed output ends without a result that can be trusted"
        reader.gap(entry, "no-result", problem, [len(main.calls)])

    session_id, total = main.origin or main.session or entry.stem, main.totals.amount
    later = frozenset(() if total is None else calls.keys() - covered)
    path, unanswered = path_as_text(str(entry)), _unanswered(reader, family, main)
    return Session(
        session_id, calls, total, later, "claude-code", main.project, path, entry.stem, tuple(fillable), unanswered
    )._replace(subagents=_types(family))


def _subagent_in(path: Path) -> str | None:
    return path.stem.removeprefix("agent-") if path.name.startswith("agent-") else None


def _types(family: dict[Path, ClaudeParser]) -> dict[str, str]:
    """By each subagent's own lines, or else the file beside them, or else the call that started it."""
    types = {agent: kind for parsed in family.values() for agent, kind in parsed.agent_types.items()}
    for path, parsed in family.items():
        if (agent := _subagent_in(path)) and not parsed.own_type:
            parsed.own_type = _type_beside(path)  # kept, so that the file is read once
        types |= named([(agent, parsed.own_type)])
    return types


def _type_beside(path: Path) -> str | None:
    if os.path.isfile(meta := path.with_suffix(".meta.json")):
        with suppress(MsgspecError, ValueError, RecursionError):
            return name_of(decode(first_line(meta), type=dict).get("agentType"))
    return None


def _note_unpriced(reader: TranscriptReader, entry: Path, family: dict[Path, ClaudeParser]) -> None:
    for name in sorted({name for parsed in family.values() for name, calls in parsed.unpriced.items() if calls}):
        uses = {use for parsed in family.values() for use in parsed.unpriced.get(name, {}).items()}
        what = f"the server tool {name!r}" if name.endswith("_requests") else repr(name)
        often = f", which was used {count} times" if (count := sum(count for _, count in uses)) > 1 else ""
        reader.gap(entry, SERVER_TOOL, f"runtab has no price for {what}{often}", [name, *uses])


def _unanswered(reader: TranscriptReader, family: dict[Path, ClaudeParser], main: ClaudeParser) -> Calls:
    """The client's own total leaves these out too."""
    if awaited := set() if reader.is_over else _in_flight(family, main):
        reader.watch.give_up()  # time alone ends that
    return {
        key: call for each in family.values() for key, call in each.requests.unanswered.items() if key not in awaited
    }


def _family(
    reader: TranscriptReader, entry: Path, main: ClaudeParser
) -> tuple[dict[Path, ClaudeParser], dict[Path, Calls]]:
    """The session's files, and each subagent's last call as its parent reports it."""
    listed = {path.name: path for path in [*_beside(reader, entry, main), *_in_session_folder(reader, entry)]}
    family = {entry: main} | {
        path: parsed for path in listed.values() if (parsed := reader.parse_as(ClaudeParser, path))
    }
    reports: dict[Path, Calls] = {}
    for path, parsed in (queue := list(family.items())):
        for agent, reported in parsed.agents.items():
            name = f"agent-{agent}.jsonl"
            child_path = listed.get(name) or _elsewhere(reader, entry, path, name)
            if child_path is None:
                reader.gap(entry, MISSING, f"the file of subagent {agent} is missing", [agent, *reported])
            elif child := reader.parse_as(ClaudeParser, child_path):
                if child_path not in family:
                    family[child_path] = child
                    queue.append((child_path, child))
                for tokens in reported:
                    reports.setdefault(child_path, {}).update(_repaired(child.calls, tokens))
        for run in parsed.workflows:
            if not any(child.parent.name == run for child in listed.values()):
                launches = [run] * parsed.workflows.count(run)
                reader.gap(entry, MISSING, f"the files of workflow {run} are missing", launches)
    return family, reports


def _with_only_new_calls(family: dict[Path, ClaudeParser], reports: dict[Path, Calls]) -> dict[Path, ClaudeParser]:
    """An id that is kept stays in every file that has it, so its calls are merged or told apart as ever."""
    kept = chain(
        *(parsed.calls if parsed.new is None else parsed.new for parsed in family.values()),
        *(parsed.written for parsed in family.values()),
        *reports.values(),
    )
    places = {key: place for place, key in enumerate(dict.fromkeys(kept))}
    return {
        path: replace(
            parsed,
            calls={
                key: parsed.calls[key] for key in sorted(places.keys() & parsed.calls.keys(), key=places.__getitem__)
            },
        )
        for path, parsed in family.items()
    }


def _merged(
    family: dict[Path, ClaudeParser], reports: dict[Path, Calls], earlier: Calls
) -> tuple[Calls, dict[Path, dict[CallId, CallId]]]:
    """The calls of all the files, and for each file the ids that had to change."""
    calls: Calls = {}
    new_ids = {}
    for path, parsed in family.items():
        changed = new_ids[path] = renamed(parsed.calls, parsed.ids.reused, earlier)
        for own_id, call in chain(made_by(_subagent_in(path), parsed.calls).items(), reports.get(path, {}).items()):
            add_call(calls, call_id := changed.get(own_id, own_id), call)
            earlier.setdefault(call_id, call)
    return calls, new_ids


def _in_session_folder(reader: TranscriptReader, entry: Path) -> Iterator[Path]:
    for path in reader.files_under(entry.with_suffix("") / "subagents"):
        if path.name.endswith(".meta.json"):  # it proves an agent, even one that no tool result names
            agent = path.with_name(path.name.removesuffix(".meta.json") + ".jsonl")
            if not agent.exists():
                name = agent.stem.removeprefix("agent-")
                reader.gap(entry, MISSING, f"the file of subagent {name} is missing", [name])
        elif path.suffix == ".jsonl" and path.name != "journal.jsonl":
            yield path


def _beside(reader: TranscriptReader, entry: Path, main: ClaudeParser) -> list[Path]:
    """In the old layout, the agents of all sessions share the project's folder."""
    if main.session is None or entry.name.startswith("agent-"):
        return []
    folder, own = str(entry.parent), []
    reader.watch.agents[folder] = reader.listings.agents_in(folder)
    for path in map(entry.parent.joinpath, reader.watch.agents[folder]):
        if f'"{main.session}"'.encode() in (line := first_line(path)):
            own.append(path)
        elif not line.endswith(b"\n"):
            reader.watch.give_up()  # it may yet turn out to be this session's
    return own


def _elsewhere(reader: TranscriptReader, entry: Path, parent: Path, name: str) -> Path | None:
    """A fork names the subagents of the session that it copied, whose files stay there."""
    if "/" in name or "\0" in name:
        return None
    if os.path.exists(parent.with_name(name)):
        return parent.with_name(name)
    reader.watch.give_up()  # it could turn up in any session's folder
    found = sorted(glob.glob(f"*/subagents/**/{glob.escape(name)}", root_dir=entry.parent, recursive=True))
    return entry.parent / found[0] if found else None


def _repaired(calls: Calls, reported: Tokens) -> Calls:
    """A subagent's file may have only an early output count for its last call. Its parent has the final one."""
    for call_id, call in reversed(calls.items()):
        tokens = call.tokens
        if (tokens.input, tokens.cache_read, tokens.prompt) == (reported.input, reported.cache_read, reported.prompt):
            return {call_id: replace(call, tokens=tokens._replace(output=reported.output))}
    return {}


def _disproved(calls: Calls, fewest: dict[CallId, int]) -> dict[CallId, int]:
    """Those of the `fewest` output tokens of calls that are more than was logged, if that is beyond the slack."""
    short = {key: missing for key, least in fewest.items() if (missing := least - calls[key].tokens.output) > 0}
    if (in_all := sum(short.values())) > SLACK_TOKENS and (
        max(short.values()) > SLACK_TOKENS or in_all > SLACK_SHARE * sum(call.tokens.output for call in calls.values())
    ):
        return {key: fewest[key] for key in short}
    return {}


def _is_streaming(parsed: ClaudeParser, call_id: CallId) -> bool:
    """A subagent's lines are written as its answer arrives, and only the last of them has the count."""
    return bool(parsed.ids.unfinished and parsed.ids.unfinished[0] == call_id and _is_recent(parsed.calls[call_id].at))


def _in_flight(family: dict[Path, ClaudeParser], main: ClaudeParser) -> set[CallId]:
    """The requests whose answers may yet come: each file's latest, if it is recent and the client has not exited."""
    exited = main.totals.each and main.totals.each[-1].resumed_at is None
    latest = (each.requests for each in family.values() if each.requests.latest in each.requests.unanswered)
    return set() if exited else {key for each in latest if (key := each.latest) and _is_recent(each.unanswered[key].at)}


def _is_recent(at: str) -> bool:
    now = datetime.now(UTC)
    return f"{now - LONGEST_ANSWER:%FT%T}" < at < f"{now + LONGEST_ANSWER:%FT%T}"


def _unlogged_compactions(family: dict[Path, ClaudeParser], paid: list[Span]) -> list[str]:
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


FORMAT = Format(ClaudeParser, session, is_watched=True)
