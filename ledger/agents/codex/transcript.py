"""Codex CLI: a thread with its subagents, less the history that a fork or a subagent copied from its parent."""

from collections import Counter
from collections.abc import Iterable
from itertools import count, takewhile
from pathlib import Path

from msgspec.structs import replace

from ledger.agents.codex.home import ROLLOUT_FOLDERS
from ledger.agents.codex.lines import CodexParser, meta_in
from ledger.common.text import path_as_text
from ledger.providers.openai.usage import FILE_SEARCHES, SEARCHES
from ledger.rules.budget.call_ids import CallId, fees_of, from_counts, search_of
from ledger.rules.budget.calls import ObservedCall
from ledger.rules.budget.gaps import MISSING, SERVER_TOOL
from ledger.transcripts.compressed import plain_name
from ledger.transcripts.parser import Calls, FillableGap, Session, made_by, named
from ledger.transcripts.reader import Format, TranscriptReader, first_line


class Rollouts:
    """Every rollout under one Codex home. A relative's may be in another day's folder, or archived."""

    def __init__(self, home: Path) -> None:
        folders = [folder for name in ROLLOUT_FOLDERS if (folder := home / name).is_dir()]
        files = [path for folder in folders for path in folder.rglob("*.jsonl*")] or home.glob("*.jsonl*")
        paths = {path.with_name(name) for path in files if (name := plain_name(path.name)).endswith(".jsonl")}
        self.by_thread: dict[str, Path] = {}
        self.spawned_by: dict[str, list[str]] = {}
        for path in sorted(paths):
            if meta := meta_in(first_line(path)):
                self.by_thread[meta.id] = path
                self.spawned_by.setdefault(meta.spawned_by or "", []).append(meta.id)


def _rollouts_around(reader: TranscriptReader, entry: Path) -> Rollouts:
    home = next((up.parent for up in entry.parents[:4] if up.name in ROLLOUT_FOLDERS), entry.parent)
    homes: dict[Path, Rollouts] = reader.shared.setdefault(Rollouts, {})
    if home not in homes:
        homes[home] = Rollouts(home)
    return homes[home]


def session(reader: TranscriptReader, entry: Path, main: CodexParser) -> Session:
    rollouts = _rollouts_around(reader, entry)
    calls: Calls = {}
    unsplit: Calls = {}
    fillable: list[FillableGap] = []
    family = {entry}
    for path, parsed in (queue := [(entry, main)]):
        thread = parsed.meta.id if parsed.meta else path.stem
        parent = _parsed_parent(parsed, rollouts)
        copied = _copied(reader, path, parsed, parent)
        own = _own_calls(reader, path, thread, parsed, parent, copied, fillable)
        calls |= made_by(thread, own) if path != entry or (parsed.meta and parsed.meta.is_subagent) else own
        unsplit |= _unsplit(thread, parsed, copied)
        started = [child for child in parsed.children if not (parent and child in parent.children)]
        for child in dict.fromkeys(started + rollouts.spawned_by.get(thread, [])):
            if (child_path := rollouts.by_thread.get(child)) is None:
                reader.gap(path, MISSING, f"the file of subagent {child} is missing", [child])
            elif child_path not in family and (child_parsed := reader.parse_as(CodexParser, child_path)):
                family.add(child_path)
                queue.append((child_path, child_parsed))
    name, project = (main.meta.id, main.meta.cwd) if main.meta else (entry.stem, None)
    return Session(
        name,
        calls,
        agent="codex",
        project=project,
        path=path_as_text(str(entry)),
        fillable=tuple(fillable),
        unsplit=unsplit,
        subagents=named((each.meta.id, each.meta.agent_type) for _, each in queue if each.meta),
    )


def _parsed_parent(parsed: CodexParser, rollouts: Rollouts) -> CodexParser | None:
    parent = parsed.meta and (parsed.meta.forked_from_id or parsed.meta.spawned_by)
    path = rollouts.by_thread.get(parent or "")
    if path is None or (parsed.meta and parent == parsed.meta.id):
        return None
    # On a reader of its own: the parent is only compared with, so its calls and gaps are not this reading's.
    # Its bookmarks are kept apart from those of a scan of the parent itself.
    with TranscriptReader({"Codex": FORMAT}).keeping(path / "alone") as reader:
        return reader.parse_as(CodexParser, path)


def _own_calls(
    reader: TranscriptReader,
    path: Path,
    thread: str,
    parsed: CodexParser,
    parent: CodexParser | None,
    copied: int,
    fillable: list[FillableGap],
) -> Calls:
    counted = _by_id(thread, (event.call for event in parsed.counted[copied:]))
    recorded = _by_id(thread, parsed.recorded.values())
    compactions = sum(not copied or after > copied for after in parsed.compactions)
    if (unrecorded := compactions - len(recorded.keys() - counted.keys())) > 0:
        problem = f"the cost of {unrecorded} compaction(s) was not recorded"
        gap = reader.gap(path, "compactions", problem, [f"{unrecorded} of {compactions}"])
        fillable.append(FillableGap(gap.key, unrecorded))
    if parsed.skips and not recorded:
        problem = f"its running total shows {parsed.skips} call(s) that it has no line for"
        fillable.append(FillableGap(reader.gap(path, "skipped-calls", problem, [parsed.skips]).key, parsed.skips))
    is_copy = bool(parent or parsed.embeds_parent)
    if silent := sum(not is_copy or after > copied for after in parsed.silent_turns):
        reader.gap(path, "no-counts", f"{silent} turn(s) have an answer but no token counts", [silent])
    if parsed.meta is None:
        reader.gap(path, "no-beginning", "its beginning is missing")
    return counted | recorded | _tools(reader, path, thread, parsed, parent, copied, list(counted))


def _unsplit(thread: str, parsed: CodexParser, copied: int) -> Calls:
    """Older versions count what was written to the cache as plain input."""
    if parsed.meta and parsed.meta.logs_cache_writes:
        return {}
    own = parsed.counted[copied:]
    calls = zip(_by_id(thread, (event.call for event in own)).items(), own, strict=True)
    return {key: call for (key, call), event in calls if call.tokens.input and not event.has_cache_writes}


def _tools(
    reader: TranscriptReader,
    path: Path,
    thread: str,
    parsed: CodexParser,
    parent: CodexParser | None,
    copied: int,
    answers: list[CallId],
) -> Calls:
    """Each web search is a call of its own, so it counts even if its answer never ends.

    The file searches of an answer are one call beside it. Any other use of a hosted tool is a gap.
    """
    theirs = {tool.id for tool in parent.tools if tool.id} if parent else set()
    # Between the last copied call and the first new one, only its id tells whose a tool is.
    own = [tool for tool in parsed.tools if tool.after > copied or (tool.after == copied and tool.id not in theirs)]
    calls: Calls = {}
    searches, fees, unpriced = count(1), Counter[CallId](), Counter[str]()
    for tool in own:
        if tool.fee == SEARCHES:
            calls[search_of(thread, next(searches))] = tool.call
        elif tool.fee == FILE_SEARCHES and tool.after < len(parsed.counted):
            fees[key := fees_of(answers[tool.after - copied])] += 1
            calls[key] = replace(tool.call, details={tool.fee: fees[key]})
        else:
            unpriced[tool.kind] += 1
    for kind, uses in unpriced.items():
        reader.gap(path, SERVER_TOOL, f"the cost of {uses} {kind}(s) was not recorded", [f"{uses} {kind}"])
    return calls


def _copied(reader: TranscriptReader, path: Path, parsed: CodexParser, parent: CodexParser | None) -> int:
    """How many of the first counted calls are the parent's."""
    if parsed.meta is None or parsed.meta.subagent_history_start_ordinal is not None:
        return 0
    if parent:
        theirs = {(event.total, event.call.tokens) for event in parent.counted}
        return len(list(takewhile(lambda event: (event.total, event.call.tokens) in theirs, parsed.counted)))
    if parsed.meta.forked_from_id or parsed.embeds_parent:
        reader.gap(
            path, MISSING, "its parent's file is missing, so copied calls cannot be told from its own", ["parent"]
        )
        # The copy is written at once. Leaving out the file's first second keeps the sum a floor.
        return len(list(takewhile(lambda event: event.call.at[:19] <= parsed.started_at[:19], parsed.counted)))
    return 0


def _by_id(thread: str, calls: Iterable[ObservedCall]) -> Calls:
    """Ids from the counts, so that a `token_count` and a `token_usage_record` of one call are one, in either order."""
    seen: Counter[tuple[int, int, int]] = Counter()
    by_id = {}
    for call in calls:
        counts = call.tokens.prompt, call.tokens.cache_read, call.tokens.output
        seen[counts] += 1
        by_id[from_counts(thread, counts, seen[counts])] = call
    return by_id


FORMAT = Format(CodexParser, session)
