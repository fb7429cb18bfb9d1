"""What is left to people: a raise, a correction, an approval, a freeze, and a change to a policy or a cap."""

from datetime import datetime
from typing import NamedTuple

from ledger.common.money import dollars
from ledger.rules.budget import events as e
from ledger.rules.caps import events as caps
from ledger.views.descriptions import amount_text, describe, every
from ledger.views.quota_text import quota_text
from ledger.views.who import Who, who_gave

# The first events of those commands. A limit also rises with a plan, which is nobody's intervention.
INTERVENTIONS = e.RaiseRequested, e.CostCorrected, e.RuleApproved, e.PolicyApplied, caps.CapEvent, caps.FreezeEvent


class Intervention(NamedTuple):
    run: str | None  # none for a cap or a freeze
    seq: int
    at: datetime
    type: str
    what: str
    who: Who

    def as_json(self) -> dict[str, object]:
        return self._asdict() | {"at": self.at.isoformat().replace("+00:00", "Z")} | self.who.named()


def intervention(record: e.Record[e.Event]) -> Intervention | None:
    event = record.data
    if not isinstance(event, INTERVENTIONS):
        return None
    is_shared = isinstance(event, caps.CapEvent | caps.FreezeEvent)
    run, what = None if is_shared else record.run, _change(event)
    return Intervention(run, record.seq, record.when, record.type, what, who_gave(record, event.command))


def _change(event: e.Event) -> str:
    if isinstance(event, caps.CapEvent):
        return _cap_change(event)
    if isinstance(event, caps.FreezeEvent):
        did = "froze" if isinstance(event, caps.FreezeSet) else "unfroze"
        return f"{did} {event.freeze.scope}: {event.command.reason}"
    if not isinstance(event, e.RaiseRequested):
        return describe(event)
    values = event.command.limit_values().items()
    limits = ", ".join(f"{name} to {amount_text(value or None)}" for name, value in values)
    if event.command.quota is not None:
        limits += f"{', ' if limits else ''}quota to {quota_text(event.command.quota)}"
    return f"raised {limits}: {event.command.reason}"


def _cap_change(event: caps.CapEvent) -> str:
    match event:
        case caps.CapSet(command=cap):
            what = f"set cap {cap.name} to {dollars(cap.cost)} {every(cap.per)}"
        case caps.CapExtended(command=more):
            what = f"extended cap {more.name} by {dollars(more.cost)}" + (f" for {more.value}" if more.value else "")
        case _:
            what = f"removed cap {event.command.name}"
    return f"{what}: {event.command.reason}"
