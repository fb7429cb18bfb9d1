"""What a run has recorded since some point, for a runner to learn what its own command did."""

from collections.abc import Iterable
from decimal import Decimal
from typing import cast

from msgspec import Struct

from ledger.common.money import ZERO
from ledger.rules.budget import events as e
from ledger.rules.budget.call_ids import pairs_among
from ledger.rules.budget.calls import Tokens
from ledger.rules.budget.commands import Check, Start
from ledger.rules.budget.state import Tree
from ledger.views.answers import Decision, answer


class RefusedCheck(Struct, frozen=True):
    check: Check
    decision: Decision


class StatedCall(Struct, frozen=True):
    """A call that a spend has recorded under its id."""

    id: str
    session: str
    model: str
    counts: dict[str, int]
    is_ours: bool  # a gateway settled it, for the run or one under it

    @property
    def tokens(self) -> Tokens:
        return Tokens(*(self.counts.get(name, 0) for name in Tokens._fields))


class Incomplete(Struct, frozen=True):
    """A transcript with gaps, of these kinds."""

    path: str
    kinds: list[str]
    lacks_prices: bool
    flagged_at: int


class Activity(Struct, kw_only=True):
    """Of the run and those under it. Each number is the seq of the latest such event, or 0."""

    start: Start | None = None
    reported_cost: bool = False
    transcripts: dict[str, int] = {}  # those that were read, with the latest reading that charged anything
    pause_keys: list[str] = []
    verifying: int = 0  # a check that allowed verification
    not_verifying: int = 0  # any other. Neither counts those that the runner makes while under way.
    under_grace: int = 0  # an allowed check

    # Of the checks by the runner that was asked about.
    first_check: int = 0
    allowed: int = 0
    refusals: list[RefusedCheck] = []

    # Of the whole tree.
    stated: list[StatedCall] = []
    paired: list[str] = []  # the ids of logged calls that were found to be settled ones
    providers: dict[str, dict[str, str]] = {}  # as in `CallIndex`
    session_costs: dict[str, Decimal] = {}  # now
    incomplete: list[Incomplete] = []  # now

    @property
    def settled(self) -> list[StatedCall]:
        return [call for call in self.stated if call.is_ours]

    def cost_of(self, session: str) -> Decimal:
        return self.session_costs.get(session, ZERO)


def activity(tree: Tree, run: str, records: "Iterable[e.Record[e.Event]]", runner: str) -> Activity:
    found, ours, stated = Activity(), {run}, dict[str, bool]()
    for name, member in tree.runs.items():  # parents come before their children
        if member.parent in ours:
            ours.add(name)
    for record in records:
        event = record.data
        if isinstance(event, e.SpendRecorded) and event.call:
            stated[event.call[0]] = stated.get(event.call[0]) or (event.in_full and record.run in ours)
        elif isinstance(event, e.TranscriptRead) and tree.calls.has_stated:
            found.paired += (pair.logged for pair in pairs_among(call.id for call in event.inputs.calls))
        if record.run in ours:
            _note(found, event, record.seq, run, runner)
    for call in map(tree.calls.call, stated):
        found.stated.append(StatedCall(call.id, call.session, call.model, call.tokens._asdict(), stated[call.id]))
    found.providers = tree.calls.providers
    found.session_costs = {name: session.cost for name, session in tree.calls.sessions.items()}
    found.incomplete = [
        Incomplete(each.path, [gap.kind for gap in each.gaps], bool(each.unpriced), each.flagged_at)
        for source in tree.incomplete
        if (each := tree.transcripts[source]).gaps
    ]
    return found


def _note(found: Activity, event: e.Event, seq: int, run: str, runner: str) -> None:
    match event:
        case e.RunStarted() if event.command.run == run:
            found.start = event.command
        case e.RunPaused() if event.command.key:
            found.pause_keys.append(event.command.key)
        case e.SpendRecorded(command=spend):
            found.reported_cost |= spend.cost is not None or spend.unknown_cost or spend.needs_price
        case e.TranscriptRead(command=read):
            found.reported_cost |= bool(event.charges or event.gaps)
            found.transcripts[read.transcript] = seq if event.charges else found.transcripts.get(read.transcript, 0)
        case e.CheckDecided() if not event.command.unpriced:
            _note_check(found, event, seq, runner)


def _note_check(found: Activity, event: e.CheckDecided, seq: int, runner: str) -> None:
    check, is_allowed = event.command, event.decision == "ALLOW"
    if is_allowed and event.grace:
        found.under_grace = seq
    if check.runner == runner:
        found.first_check = found.first_check or seq
        if is_allowed:
            found.allowed = seq
        else:
            found.refusals.append(RefusedCheck(check, cast(Decision, answer(event, seq))))
    if not (check.runner == runner and check.underway):
        if is_allowed and check.stage == "verify":
            found.verifying = seq
        else:
            found.not_verifying = seq
