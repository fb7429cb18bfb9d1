"""The ledger's side of a cap's command."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from ledger.common.errors import NoLedger, Refused
from ledger.engine.boundary import Caller
from ledger.rules.caps import commands as c
from ledger.rules.caps import events as e
from ledger.rules.caps.rules import admit, before_counting
from ledger.store.batch import Batch, writing
from ledger.store.census import Census
from ledger.store.lines import Line
from ledger.store.log import StoredLog
from ledger.store.repository import Repository
from ledger.views.caps import CapReceipt, cap_list


def change_cap(
    log: StoredLog, trees: Repository, command: c.CapCommand, who: Caller, clock: Callable[[], datetime]
) -> CapReceipt:
    sets = isinstance(command, c.SetCap)
    census = Census(log, command.cap.covers) if isinstance(command, c.SetCap) else None
    if census:
        with suppress(NoLedger):
            census.take(clock())
    with writing(log, trees, create=sets) as batch:
        now = clock()
        first = _first_try(batch, command)
        if not first and sets:
            log.database.bar_old_writers()
        line = first or batch.add_to_caps(_event(log, batch, command, census, now), who.stamp(e.CAPS, now, command))
        accounts = batch.caps.accounts
    caps = cap_list(accounts, accounts.keys() & {command.name}, now)
    runs = line.record.data.runs if isinstance(line.record.data, e.CapSet) else None
    return CapReceipt(name=command.name, seq=line.record.seq, repeat=first is not None, runs=runs, caps=caps)


def _first_try(batch: Batch, command: c.CapCommand) -> Line | None:
    first = batch.first_under_key(e.CAPS, e.CAPS, command.key) if command.key else None
    if first and not (isinstance(first.record.data, e.CapEvent) and first.record.data.command == command):
        raise Refused(f"key {command.key!r} was used for a cap with other arguments; use a new key")
    return first


def _event(log: StoredLog, batch: Batch, command: c.CapCommand, census: Census | None, now: datetime) -> e.CapEvent:
    accounts = batch.caps.accounts
    admit(accounts, command)
    if isinstance(command, c.SetCap) and census:
        heads = census.take(now)
        opening = census.opening(before_counting(accounts, command, now), now)
        return e.CapSet(command=command, heads=heads, opening=opening, runs=census.trees)
    if isinstance(command, c.RemoveCap):
        return e.CapRemoved(command=command, heads={name: seq for name, seq in log.heads().items() if name != e.CAPS})
    return e.CapExtended.model_validate({"command": command})
