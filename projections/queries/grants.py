"""What people granted, the latest first: raises, corrections, approvals and extensions of caps."""

from datetime import datetime
from typing import NamedTuple

from sqlite_utils import Database

from ledger.rules.budget import events as e
from ledger.rules.budget.limits import LIMITS
from ledger.rules.caps.events import CAPS, CapExtended
from ledger.store.log import Log, damaged, line_of
from projections.queries.paging import Paging, paged

_GRANTS = """
    SELECT tree, seq, at FROM timeline
    WHERE (type IN (:raised, :corrected) AND :tree IN ('', tree)) OR (type = :approved AND :tree = '')
    UNION ALL SELECT :caps, seq, at FROM cap_changes WHERE change = 'extended' AND :tree = ''
    ORDER BY at DESC, tree, seq DESC"""


class Grant(NamedTuple):
    """`record` has the writer, which the service vouches for. The command's `by` is only what the writer said."""

    at: datetime
    record: e.Record[e.Event]
    raised: list[e.LimitRaised]


def grants(db: Database, log: Log, page: int, tree: str = "") -> tuple[list[Grant], Paging]:
    """Of one `tree`, only the raises and corrections: its report has the approvals."""
    kinds = {"raised": e.RaiseRequested.type, "corrected": e.CostCorrected.type, "approved": e.RuleApproved.type}
    rows, paging = paged(db, _GRANTS, {"tree": tree, "caps": CAPS, **kinds}, page)
    return [_grant(log, row["tree"], row["seq"]) for row in rows], paging


def _grant(log: Log, tree: str, seq: int) -> Grant:
    first, *later = log.rows(tree, after=seq - 1, until=seq + len(LIMITS))
    record = line_of(first).record
    if not isinstance(event := record.data, e.RaiseRequested | e.CostCorrected | e.RuleApproved | CapExtended):
        raise damaged(tree, seq, "it has changed since it was first read")
    count = len(event.command.limit_values()) if isinstance(event, e.RaiseRequested) else 0
    effects = [line_of(row).record.data for row in later[:count]]
    return Grant(record.when, record, [effect for effect in effects if isinstance(effect, e.LimitRaised)])
