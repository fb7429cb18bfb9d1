"""The ledger's side of `freeze` and `unfreeze`."""

from collections.abc import Callable
from datetime import datetime
from typing import cast

from ledger.engine.append import append_to_caps, first_try
from ledger.engine.boundary import Caller
from ledger.rules.caps.commands import FreezeCommand
from ledger.rules.caps.events import CAPS, FreezeEvent
from ledger.rules.caps.freezes import decide_freeze
from ledger.store.batch import writing
from ledger.store.heads import Heads
from ledger.store.log import StoredLog
from ledger.store.repository import Repository
from ledger.store.tokens import require_unrevoked
from ledger.views.caps import FreezeReceipt


def change_freeze(
    log: StoredLog, trees: Repository, command: FreezeCommand, who: Caller, clock: Callable[[], datetime]
) -> FreezeReceipt:
    """It locks the whole store, so every check on any server is decided either before it or in sight of it."""
    heads = Heads(log)
    with writing(log, trees) as batch:
        require_unrevoked(batch, now := clock(), who.token)
        if not (line := (first := first_try(batch, command))):
            stamp = who.stamp(CAPS, now, command)
            event = decide_freeze(batch.caps.freezes, command, now, stamp.writer, heads.read())
            line = append_to_caps(batch, event, stamp)
        freezes = list(batch.caps.freezes)
    freeze = cast(FreezeEvent, line.record.data).freeze
    return FreezeReceipt(seq=line.record.seq, repeat=first is not None, freeze=freeze, freezes=freezes)
