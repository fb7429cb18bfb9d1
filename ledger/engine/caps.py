"""The ledger's side of a cap's command: count the trees, decide and append."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from ledger.common.errors import NoLedger, Outdated
from ledger.engine.append import append_to_caps, first_try
from ledger.engine.boundary import Caller
from ledger.engine.counting import TreeCounter
from ledger.rules.caps import commands as c
from ledger.rules.caps import events as e
from ledger.rules.caps.decide import CapInputs, decide
from ledger.store.batch import writing
from ledger.store.heads import Heads
from ledger.store.log import TREE, Log, StoredLog, key_stream, line_of
from ledger.store.repository import Repository
from ledger.store.tokens import require_unrevoked
from ledger.views.caps import CapReceipt, cap_list

MOST_SEARCHED = 5000  # events of the caps' history, for who was first


def change_cap(
    log: StoredLog, trees: Repository, command: c.CapCommand, who: Caller, clock: Callable[[], datetime]
) -> CapReceipt:
    inputs_at = _gathered(log, command, clock)
    with writing(log, trees, create=isinstance(command, c.SetCap)) as batch:
        require_unrevoked(batch, now := clock(), who.token)
        if not (line := (first := first_try(batch, command))):
            try:
                event = decide(batch.caps.accounts, command, now, inputs_at(now))
            except Outdated as refusal:
                raise Outdated(f"{refusal}{_who_was_first(log, command)}") from None
            line = append_to_caps(batch, event, who.stamp(e.CAPS, now, command))
        accounts = batch.caps.accounts
    caps = cap_list(accounts, accounts.keys() & {command.name}, now)
    runs = line.record.data.runs if isinstance(line.record.data, e.CapSet) else None
    return CapReceipt(name=command.name, seq=line.record.seq, repeat=first is not None, runs=runs, caps=caps)


def _gathered(log: StoredLog, command: c.CapCommand, clock: Callable[[], datetime]) -> Callable[[datetime], CapInputs]:
    """The slow part. What it returns does the rest, under the lock."""
    if isinstance(command, c.RemoveCap):
        heads = Heads(log)
        return lambda _: CapInputs(heads.read())
    if not isinstance(command, c.SetCap):
        return lambda _: CapInputs()
    counter = TreeCounter(log, command.cap.covers)
    with suppress(NoLedger):
        if not (command.key and log.claim(key_stream(e.CAPS, command.key))):  # a retry is answered at once
            counter.prepare(clock)
    return counter.count


def _who_was_first(log: Log, command: c.CapCommand) -> str:
    """The balances keep no names, so the log is asked."""
    for row in log.select(TREE + e.CAPS, desc=True, limit=MOST_SEARCHED):
        if row.topic in (e.CapExtended.type, e.CapSet.type):
            record = line_of(row).record
            if isinstance(event := record.data, e.CapEvent) and event.command.name == command.name:
                if isinstance(event, e.CapSet):
                    return f": {record.writer} last set it"
                if getattr(event.command, "value", None) == getattr(command, "value", None):
                    return f": {record.writer} was first"
    return ""
