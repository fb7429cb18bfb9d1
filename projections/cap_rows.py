"""The caps' history becomes rows: who set, extended or removed which cap, and why."""

import json

from ledger.common.errors import Damaged, TooNew
from ledger.rules.caps import events as caps
from ledger.store.log import StoredEvent, damaged, line_of
from ledger.views.who import who_gave
from projections.rows import UNREADABLE, nanos
from projections.times import time_text

# Nearly all of the stream. They repeat what the trees' own events say, so they are not even parsed.
BOOKKEEPING = {caps.CapPosted.type, caps.CapsCarried.type, caps.CapsRecounted.type}


def cap_row(stored: StoredEvent) -> dict[str, object]:
    seq = stored.originator_version
    try:
        record = line_of(stored).record
        if not (isinstance(event := record.data, caps.CapEvent) and (record.tree, record.seq) == (caps.CAPS, seq)):
            raise damaged(caps.CAPS, seq, "it belongs to another tree or seq")
    except (Damaged, TooNew) as error:
        return {"seq": seq, "change": UNREADABLE, "reason": str(error)}
    row: dict[str, object] = {"seq": seq, "at": time_text(record.when), "change": event.type.removeprefix("cap.")}
    row.update(who_gave(record, event.command).named(), name=event.command.name, reason=event.command.reason)
    if isinstance(event, caps.CapSet):
        cap = event.command.cap
        row.update(cost_nanos=nanos(cap.cost), per=cap.per, timezone=cap.timezone)
        row.update(labels=json.dumps(cap.labels), repo=cap.repo, each=cap.each)
    elif isinstance(event, caps.CapExtended):
        row.update(cost_nanos=nanos(event.command.cost), value=event.command.value or None)
    return row
