"""The ledger's side of an ask for more, and of its answer."""

from collections.abc import Callable
from datetime import datetime

from ledger.common.errors import Forbidden, Outdated, Refused
from ledger.engine.append import append_to_caps
from ledger.engine.boundary import Caller
from ledger.engine.caps import MOST_SEARCHED
from ledger.rules.access.guards import member_of
from ledger.rules.access.tokens import hash_of
from ledger.rules.budget.events import Event
from ledger.rules.caps import commands as c
from ledger.rules.caps import events as e
from ledger.rules.caps.asks import Asker, command_of, decide_answer, decide_ask
from ledger.rules.caps.decide import next_seq
from ledger.store.batch import Batch, writing
from ledger.store.lines import Line
from ledger.store.log import TREE, Log, StoredLog, line_of
from ledger.store.repository import Repository
from ledger.store.tokens import require_unrevoked
from ledger.views.caps import AskReceipt, cap_views


def record_ask(
    log: StoredLog, trees: Repository, command: c.AskCommand, who: Caller, clock: Callable[[], datetime]
) -> AskReceipt:
    if isinstance(command, c.AskForMore) and command.key and who.token:
        # All of the caps' keys are in one place, and a member must not use up anyone else's.
        command = command.model_copy(update={"key": hash_of(f"{who.token.user}\n{command.key}")})
    with writing(log, trees) as batch:
        require_unrevoked(batch, now := clock(), who.token)
        if not (line := (first := _first_try(batch, command))):
            line = append_to_caps(batch, _decide(log, batch, command, who, now), who.stamp(e.CAPS, now, command))
        accounts = batch.caps.accounts
    name, user = _allowance(line.record.data)
    caps = cap_views(accounts, [(name, user)] if name in accounts else [], now)
    return AskReceipt(name=name, user=user, seq=line.record.seq, repeat=first is not None, caps=caps)


def _decide(log: Log, batch: Batch, command: c.AskCommand, who: Caller, now: datetime) -> Event:
    if not isinstance(command, c.AskForMore):
        try:
            return decide_answer(batch.caps.accounts, command, now)
        except Outdated as refusal:
            raise Outdated(f"{refusal}{_who_answered(log, command.ask)}") from None
    if (member := member_of(who.token)) is None:
        raise Forbidden("only a member of a service asks for more; `runtab cap extend` gives a cap more")
    return decide_ask(batch.caps.accounts, command, now, Asker(member, next_seq(batch.caps.seq), who.inside_agent))


def _who_answered(log: Log, number: int) -> str:
    """An ask's number is its seq, and its answer is the next change to the same allowance."""
    asked, *later = log.select(TREE + e.CAPS, gt=number - 1, limit=MOST_SEARCHED)
    allowance = _allowance(line_of(asked).record.data)
    answers = (line_of(row).record for row in later if row.topic in (e.CapExtended.type, e.CapDeclined.type))
    return next((f": {each.writer} was first" for each in answers if _allowance(each.data) == allowance), "")


def _first_try(batch: Batch, command: c.AskCommand) -> Line | None:
    if first := batch.first_under_key(e.CAPS, e.CAPS, command.key) if command.key else None:
        earlier = command_of(first.record.data)
        if not (earlier and earlier.op == command.op and _given(command).items() <= _given(earlier).items()):
            raise Refused(f"that key was used for {'another ask' if earlier else 'a cap'}; use a new key")
    return first


def _given(command: c.AskCommand) -> dict[str, object]:
    """A grant is recorded with what it left out filled in."""
    return command.model_dump(exclude_none=True)


def _allowance(event: Event) -> tuple[str, str]:
    if isinstance(event, e.CapExtended):
        return event.command.name, event.command.value or ""
    assert isinstance(event, e.CapAsked | e.CapDeclined)
    return event.name, event.value
