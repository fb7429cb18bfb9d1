"""Replay: check every hash, decide every command again from the log alone, and compare."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from decimal import localcontext
from typing import Any, NamedTuple

from ledger.audit.citations import Citations
from ledger.budget.commands import Command
from ledger.budget.decide import decide
from ledger.budget.events import CommandEvent, Event, Record, RunStarted, StartInputs
from ledger.budget.evolve import evolve
from ledger.budget.repeats import citing, claims_cited, named_charges
from ledger.budget.state import Tree
from ledger.budget.versions import VERSIONS, without_wording
from ledger.common.errors import Damaged, TooNew
from ledger.common.money import EXACT
from ledger.policy.lint import is_faithful
from ledger.policy.rules import Policy
from ledger.store.lines import NO_HASH, stated_hash, unseal
from ledger.store.log import Log, text_of

MOST_FINDINGS_A_TREE = 100


class Finding(NamedTuple):
    run: str
    seq: int
    problem: str


class Mark(NamedTuple):
    """A tree's history up to an event."""

    seq: int
    hash: str


class Stored(NamedTuple):
    """An event's bytes, and from a store, the columns beside them."""

    text: bytes
    seq: int | None = None
    type: str | None = None


Histories = Iterable[tuple[str, Iterable[Stored]]]


class Audit(NamedTuple):
    findings: list[Finding]
    heads: dict[str, Mark]
    matched: dict[str, int]  # the trees that extend the checkpoint, and up to which seq it vouches for them
    events: int
    stated: int  # figures from trees that were not replayed


def stored_histories(log: Log, trees: Iterable[str]) -> Histories:
    for tree in trees:
        yield tree, (Stored(text_of(row), row.originator_version, row.topic) for row in log.rows(tree))


def replay(
    histories: Histories, checkpoint: Mapping[str, Mark] | None = None, tick: Callable[[int], None] | None = None
) -> Audit:
    """`tick` is told of each thousand events done."""
    findings, heads, matched, events = [], {}, {}, 0
    marks = checkpoint or {}
    owners: dict[str, str] = {}
    citations = Citations()
    with localcontext(EXACT):
        for name, history in histories:
            tree = _TreeReplay(name, marks.get(name), owners, citations)
            if name in heads:
                tree.find(1, "the tree's events are not all together")
            for stored in history:
                tree.take(stored)
                events += 1
                if tick and not events % 1000:
                    tick(1000)
            tree.finish()
            findings += tree.findings
            heads[name] = Mark(tree.seq, tree.hash)
            if tree.mark and not tree.findings:
                matched[name] = tree.mark.seq
    for name in marks.keys() - heads.keys():
        findings.append(Finding(name, 1, f"the checkpoint has {marks[name].seq} events of this run, but it is missing"))
    for name, seq, other in citations.false_ones(heads):
        findings.append(Finding(name, seq, f"it says that {other!r} had counted its calls, but it had not"))
    return Audit(findings, heads, matched, events, citations.taken_as_stated(heads))


class _TreeReplay:
    def __init__(self, name: str, mark: Mark | None, owners: dict[str, str], citations: Citations) -> None:
        self.name, self.mark, self.seq, self.hash = name, mark, 0, NO_HASH
        self.findings: list[Finding] = []
        self._owners, self._citations = owners, citations
        self._tree: Tree | None = None
        self._whole = True  # once an event is lost, later decisions cannot be checked; later hashes still can
        self._due: list[Event] = []
        self._command: Command | None = None
        self._stamp: tuple[object, ...] = ()
        self._version = 1
        self._keys: set[int] = set()

    def find(self, seq: int, problem: str) -> None:
        if len(self.findings) < MOST_FINDINGS_A_TREE:
            self.findings.append(Finding(self.name, seq, problem))

    def take(self, stored: Stored) -> None:
        try:
            record, digest, _ = unseal(stored.text)
        except (Damaged, TooNew) as error:
            self.seq, self.hash = stored.seq or self.seq + 1, stated_hash(stored.text)
            return self._lose(str(error))
        before, prev = self.seq, self.hash
        self.seq, self.hash = record.seq, digest
        if record.seq != before + 1:
            self._lose(f"it comes after seq {before}: events were removed, inserted or reordered")
        elif record.prev != prev:
            self._lose("it does not name the hash of the event before it")
        elif record.tree != self.name or (stored.type and (stored.seq, stored.type) != (record.seq, record.type)):
            self._lose("it is stored under another tree, seq or type than its own")
        elif self._whole:
            try:
                self._decide_again(record)
                self._tree = evolve(self._tree, record.data, record.at, record.clock, record.writer)
            except Exception as error:  # a forged event can fail in any way, and the audit must go on
                self._lose(f"it cannot be applied: {error}")
        if self.mark and self.mark.seq == record.seq and self.mark.hash != digest:
            self.find(record.seq, "it differs from the checkpoint: history up to here was rewritten")

    def finish(self) -> None:
        if self._whole:
            self._none_due(self.seq + 1)
        if self.mark and self.seq < self.mark.seq:
            self.find(self.seq + 1, f"the checkpoint has {self.mark.seq} events, but the history ends at {self.seq}")

    def _lose(self, problem: str) -> None:
        self.find(self.seq, problem)
        self._whole = False

    def _none_due(self, seq: int) -> None:
        if self._due:
            self.find(seq, f"the rules give {self._due[0].type} here, but it is missing")

    def _decide_again(self, record: Record[Event]) -> None:
        event, stamp = record.data, (record.run, record.at, record.clock, record.writer, record.rules_version)
        if isinstance(event, CommandEvent):
            self._none_due(record.seq)
            self._due, self._command, self._stamp = [], event.command, (event.command.run, *stamp[1:])
            for problem in self._unfit(record, event):
                self.find(record.seq, problem)
            self._version = max(self._version, record.rules_version)
            try:
                self._due = [
                    *decide(self._tree, event.command, record.at, event.inputs, VERSIONS[record.rules_version])
                ]
            except Exception as error:
                return self.find(record.seq, f"the rules refuse this command: {error}")
        if not self._due or not self._command:
            return self.find(record.seq, f"the rules give no {event.type} here")
        expected = self._due.pop(0)
        if named_charges(event):
            self._citations.take(record)
            cited = claims_cited(event)
            expected = citing(expected, {call: claim for call, claim in cited.items() if claim.tree != self.name})
        # Comparing the fields directly is several times quicker than pydantic's own equality.
        if type(expected) is not type(event) or expected.__dict__ != event.__dict__:
            event, expected = without_wording(event, self._command), without_wording(expected, self._command)
            if event != expected:
                self.find(record.seq, _difference(event, expected))
        if stamp != self._stamp:
            self.find(record.seq, "its run, time, writer or version is not that of its command")

    def _unfit(self, record: Record[Event], event: CommandEvent) -> Iterator[str]:
        """What the store ensures, rather than `decide`."""
        if self._tree and record.at < self._tree.at:
            yield "its time is earlier than that of the event before it"
        if record.clock and not (self._tree and _was_behind(self._tree, record.clock, record.at)):
            yield "its time does not follow from its writer's clock"
        if record.rules_version < self._version:
            yield f"it was decided by version {record.rules_version} of the rules, after version {self._version}"
        if self._tree is None and record.run != self.name:
            yield "a tree is named after its first run"
        if event.command.key:
            key = hash((record.run, event.command.key))
            if key in self._keys:
                yield f"its key {event.command.key!r} was already used"
            self._keys.add(key)
        if type(event) is RunStarted and self._owners.setdefault(record.run, self.name) != self.name:
            yield f"run {record.run!r} is also in the tree of {self._owners[record.run]!r}"
        if event.inputs is not None:
            policy = event.inputs.policy if isinstance(event.inputs, StartInputs) else event.inputs
            if isinstance(policy, Policy) and not is_faithful(policy):
                yield "its policy's rules or hash are not those of its text"


def _was_behind(tree: Tree, clock: datetime, at: datetime) -> bool:
    return tree.is_far_ahead_of(clock) and tree.time_at(clock) == at


def _difference(recorded: Event, expected: Event) -> str:
    if type(recorded) is not type(expected):
        return f"it is {recorded.type}, but the rules give {expected.type}"
    ours: dict[str, Any] = expected.model_dump(mode="json")
    return "; ".join(
        f"{key} is {value}, but the rules give {ours[key]}"
        for key, value in recorded.model_dump(mode="json").items()
        if value != ours[key]
    )
