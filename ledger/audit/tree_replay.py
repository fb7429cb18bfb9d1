"""One tree's replay: every command is decided again from the log alone, and compared."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from tempfile import SpooledTemporaryFile
from typing import Any

from ledger.audit.caps_replay import TreePostings
from ledger.audit.chain import Chain, ChainHead
from ledger.audit.citations import Citations
from ledger.rules.budget.commands import Command
from ledger.rules.budget.decide import decide
from ledger.rules.budget.events import CheckDecided, CommandEvent, CostCorrected, Event, Record, RunStarted, StartInputs
from ledger.rules.budget.evolve import evolve
from ledger.rules.budget.expenses import COSTLY, Expenses
from ledger.rules.budget.holds import era_in
from ledger.rules.budget.repeats import citing, claims_cited, named_charges
from ledger.rules.budget.state import Tree
from ledger.rules.budget.versions import VERSIONS, without_wording
from ledger.rules.policy.lint import is_faithful
from ledger.rules.policy.rules import Policy
from ledger.store.lines import unseal

_Stamp = tuple[object, ...]  # what the events of one command share, beside its run


class TreeReplay(Chain):
    def __init__(
        self, name: str, mark: ChainHead | None, owners: Mapping[str, str], citations: Citations, postings: TreePostings
    ) -> None:
        super().__init__(name, mark)
        self._owners, self._citations, self._postings = owners, citations, postings
        self.runs: list[str] = []
        self._tree: Tree | None = None
        self._due: tuple[Event, ...] = ()
        self._command: Command | None = None
        self._stamp: _Stamp = ()
        self._version = 1
        # Few trees have a correction, so the lines that one would need are put by, unparsed.
        self._expenses, self._put_by = Expenses(), SpooledTemporaryFile(2**24)  # noqa: SIM115

    def apply(self, record: Record[Event], text: bytes) -> None:
        event, at, clock, writer = record.data, record.at, record.clock, record.writer
        stamp = at, clock, writer, record.role, record.inside_agent, record.rules_version
        if has_charges := bool(named_charges(event)):
            self._citations.take(record)
        if not isinstance(event, CommandEvent) or self._begin(record, event, stamp):
            self._compare(record, event, stamp, has_charges)
        self._tree = evolve(self._tree, event, at, clock, writer)
        if type(event) in COSTLY:
            self._put_by.write(text + b"\n")
        for problem in self._postings.take(record, self._tree):
            self.find(record.seq, problem)

    def finish(self) -> None:
        self._put_by.close()
        if self.whole:
            if self._due:
                self._missing(self.seq + 1)
            for problem in self._postings.finish():
                self.find(self.seq + 1, problem)
        super().finish()

    def _missing(self, seq: int) -> None:
        self.find(seq, f"the rules give {self._due[0].type} here, but it is missing")

    def _begin(self, record: Record[Event], event: CommandEvent, stamp: _Stamp) -> bool:
        """Decides the command again. False if the rules refuse it."""
        command, version = event.command, record.rules_version
        if self._due:
            self._missing(record.seq)
        self._due, self._command, self._stamp = (), command, stamp
        for problem in self._unfit(record, event):
            self.find(record.seq, problem)
        self.use_key(record, command.key)
        if version > self._version:
            self._version = version
        era, freeze = (era_in(event.hold or ""), event.freeze) if type(event) is CheckDecided else ("", None)
        rules = VERSIONS[version]
        try:
            expenses = self._expenses_so_far() if type(event) is CostCorrected else None
            self._due = decide(self._tree, command, record.at, event.inputs, rules, era, expenses, freeze)
        except Exception as error:
            self.find(record.seq, f"the rules refuse this command: {error}")
            return False
        return True

    def _compare(self, record: Record[Event], event: Event, stamp: _Stamp, has_charges: bool) -> None:
        if not self._due or not (command := self._command):
            return self.find(record.seq, f"the rules give no {event.type} here")
        expected, self._due = self._due[0], self._due[1:]
        if has_charges:
            expected = citing(expected, self.name, {call: [claim] for call, claim in claims_cited(event).items()})
        # Comparing the fields directly is several times quicker than pydantic's own equality.
        if type(expected) is not type(event) or expected.__dict__ != event.__dict__:
            event, expected = without_wording(event, command), without_wording(expected, command)
            if event != expected:
                self.find(record.seq, _difference(event, expected))
        if stamp != self._stamp or record.run != command.run:
            self.find(record.seq, "its run, time, writer or version is not that of its command")

    def _expenses_so_far(self) -> Expenses:
        self._put_by.seek(0)
        for line in self._put_by:
            self._expenses.take(unseal(line[:-1]).record)
        self._put_by.seek(0)
        self._put_by.truncate()
        return self._expenses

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
        if type(event) is RunStarted:
            self.runs.append(record.run)
            if (owner := self._owners.get(record.run, self.name)) != self.name:
                yield f"run {record.run!r} is also in the tree of {owner!r}"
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
