"""What a tree remembers for its notes: who was told what, who has asked lately, and what their calls had to hold."""

from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ledger.rules.budget.events import CheckDecided, Mark

RECENT_CALLS = 8
_RECENT_CHECKS = 32
_MOST_LISTENERS = 256  # one that is forgotten hears its note again


class Heard(NamedTuple):
    """A check that could have been given a note, at so many `seconds` of running time."""

    listener: str
    subagent: str | None
    seconds: int


class Audience(Struct, frozen=True):
    told: dict[str, tuple[Mark, ...]] = {}
    heard: tuple[Heard, ...] = ()
    holds: tuple[Decimal, ...] = ()  # the least that each of the gateway's recent calls needed

    def marks(self, listener: str, subagent: str | None) -> tuple[Mark, ...]:
        return self.told.get(_key(listener, subagent), ())

    def after(self, event: CheckDecided, running: timedelta) -> "Audience":
        check, audience = event.command, self
        if check.is_relayed and check.least_cost:
            audience = replace(audience, holds=(*self.holds, check.least_cost)[-RECENT_CALLS:])
        if check.listener:
            heard = Heard(check.listener, check.subagent, running // timedelta(seconds=1))
            audience = replace(audience, heard=(*self.heard, heard)[-_RECENT_CHECKS:])
        if check.listener and event.note:
            key = _key(check.listener, check.subagent)
            others = [item for item in self.told.items() if item[0] != key][1 - _MOST_LISTENERS :]
            audience = replace(audience, told=dict([*others, (key, event.note.marks)]))
        return audience


def _key(listener: str, subagent: str | None) -> str:
    return f"{listener}\n{subagent or ''}"
