"""What each row of spending was for: its task and its subagent, and how much of it went on a cache miss."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from ledger.rules.budget import events as e
from ledger.rules.budget.call_ids import CallId, call_charged, pairs_among
from ledger.rules.budget.calls import Call, Price, Tokens
from ledger.rules.budget.state import Tree, spend_source
from ledger.views.cache_misses import Conversation, lost_on
from ledger.views.subagents import MAIN, agent_type
from projections.rows import Row, nanos
from projections.tasks import Work
from projections.times import time_text

_NAMED = "UPDATE spends SET agent_type = ? WHERE tree = ? AND subagent = ?"
_PAIRED = "UPDATE spends SET agent_type = ?, subagent = ? WHERE tree = ? AND call_id = ? AND in_full"
_NO_TASK = "UPDATE spends SET task = NULL WHERE tree = ? AND run = ? AND seq < ? AND at >= ? AND task_is_planned"
_AS_BEFORE = """
    UPDATE spends SET (task, task_is_planned, subagent, agent_type) = (
        SELECT task, task_is_planned, subagent, agent_type FROM spends AS old WHERE old.tree = spends.tree AND {}
        ORDER BY line)
    WHERE tree = ? AND seq = ?"""
_AS_CORRECTED = _AS_BEFORE.format("old.seq = spends.corrects AND old.call_id IS spends.call_id")
_AS_RESOLVED = _AS_BEFORE.format("old.seq = ? AND old.source = ?")  # a transcript's gap was nobody's in particular


class Amendment(NamedTuple):
    """What an event tells of earlier rows. It is run once the rows of its batch are in."""

    sql: str
    values: list[object]


class Miss(NamedTuple):
    tokens: Tokens
    nanos: int | None = 0  # what the rows so far say that it lost; `None` while its call has no price


class Purposes(Struct):
    """Give it a tree's events in order."""

    work: dict[str, Work] = {}  # by run
    conversations: dict[str, Conversation] = {}  # by session and subagent
    misses: dict[str, Miss] = {}  # by call

    def take(self, record: e.Record[e.Event], before: Tree | None, tree: Tree, rows: list[Row]) -> list[Amendment]:
        """It completes the event's rows of `spends`."""
        event, work = record.data, self.work.get(record.run) or Work()
        amendments = list(_amendments(record, work, tree))
        if (after := work.after(event, time_text(record.when))) is not work:
            self.work[record.run] = after
        if not (spends := [row for table, row in rows if table == "spends"]):
            return amendments
        calls = {call.id: call for call in _calls(event)}
        self._follow([call for call in calls.values() if before and call.id not in before.calls.entries])
        said = event.command if type(event) is e.SpendRecorded else None
        for row, call_id in zip(spends, _call_ids(record), strict=True):
            call, stretch = calls.get(call_id or CallId("")), work.at(str(row["at"]))
            subagent, kind = (said.subagent, said.agent_type) if said else (call and call.subagent, None)
            # Earlier rules did not record subagents.
            is_told = subagent or kind or (call and call.session and record.rules_version >= 3)
            row.update(task=stretch.task, task_is_planned=stretch.is_by_the_plan, call_id=call_id)
            row.update(subagent=subagent or None, agent_type=None, missed_nanos=0, unpriced_misses=0)
            if is_told:
                row.update(agent_type=agent_type(subagent or None, tree.subagents, kind))
            if call_id in self.misses:
                self._price_miss(call_id or "", tree, row)
        return amendments

    def _follow(self, calls: list[Call]) -> None:
        for call in sorted(calls, key=lambda call: call.at.timestamp() if call.at else 0):
            if call.session:  # without one, nothing shows which calls are a conversation
                was = self.conversations.get(key := f"{call.session}\n{call.subagent}", Conversation())
                self.conversations[key], missed = was.then(call.model, call.mode, call.tokens)
                if missed:
                    self.misses[call.id] = Miss(missed)

    def _price_miss(self, call_id: str, tree: Tree, row: dict[str, object]) -> None:
        """The row gets the difference, since a price may come later, or be corrected."""
        if row["tokens"] and not row["net_tokens"]:  # another tree has counted it
            del self.misses[call_id]
            return
        call, miss = tree.calls.call(call_id), self.misses[call_id]
        has_rates = call.price and (call.price != Price() or call.stated == 0)
        lost = nanos(lost_on(miss.tokens, call.price)) if call.price and has_rates else None
        row.update(missed_nanos=(lost or 0) - (miss.nanos or 0), unpriced_misses=(lost is None) - (miss.nanos is None))
        self.misses[call_id] = miss._replace(nanos=lost)


def _calls(event: e.Event) -> tuple[Call, ...]:
    if type(event) is e.SpendRecorded and event.call:
        call = event.command.as_call(CallId(event.call[0]), event.inputs, event.call[1])
        return (call._replace(subagent=event.command.subagent or event.command.agent_type or ""),)
    return event.inputs.calls if type(event) is e.TranscriptRead else ()


def _call_ids(record: e.Record[e.Event]) -> list[CallId | None]:
    """One for each charge. An agent's own total has none."""
    event = record.data
    if type(event) is e.CostCorrected:
        return [
            None if each.key.startswith(" ") or (place and charge.model is None) else CallId(each.key)
            for each in event.corrections
            for place, charge in enumerate(each.charges)
        ]
    charges = e.charges_of(record)
    if type(event) is e.SpendRecorded:
        return [CallId(event.call[0]) if event.call else None] * len(charges)
    return [call_charged(charge.call, charge.model) if charge.model is not None else None for charge in charges]


def _amendments(record: e.Record[e.Event], work: Work, tree: Tree) -> Iterator[Amendment]:
    event, name = record.data, tree.name
    if type(event) is e.TranscriptRead:
        yield from (Amendment(_NAMED, [kind, name, subagent]) for subagent, kind in event.inputs.subagents.items())
        for call in event.inputs.calls if record.rules_version >= 3 else ():
            for pair in pairs_among([call.id]):  # the gateway saw it first, perhaps with no header to say whose it is
                if (kind := agent_type(call.subagent, tree.subagents)) != MAIN or not _has_session(tree, pair.settled):
                    yield Amendment(_PAIRED, [kind, call.subagent or None, name, pair.settled])
    elif type(event) is e.CostCorrected:
        yield Amendment(_AS_CORRECTED, [name, record.seq])
    elif type(event) is e.SpendRecorded and (seq := event.command.resolves) is not None:
        yield Amendment(_AS_RESOLVED, [seq, spend_source(seq), name, record.seq])
    elif work.guessed_wrong(event):
        yield Amendment(_NO_TASK, [name, record.run, record.seq, work.next_since])


def _has_session(tree: Tree, call_id: str) -> bool:
    return bool((entry := tree.calls.entries.get(call_id)) and entry.session)
