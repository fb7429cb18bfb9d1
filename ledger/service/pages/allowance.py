"""A member's first page: what they have spent, what is left, and the form that asks for more."""

from datetime import UTC
from typing import Any

from sqlite_utils import Database

from ledger.rules.caps.asks import usual_amount
from ledger.rules.caps.commands import ShowAllowances
from ledger.service.pages.visit import NotFound, Visit
from ledger.views.allowance import PERIODS, Allowances
from ledger.views.cap_text import ask_text, is_own, resets_text
from projections.queries.query import Query
from projections.queries.runs import find_runs
from projections.queries.spending import spending

LATEST_RUNS = 5


def allowance(visit: Visit) -> dict[str, Any]:
    found = visit.service.ask(ShowAllowances(), visit.who)
    assert isinstance(found, Allowances)
    if not found.member:
        raise NotFound("only a member has an allowance of their own")
    own = [cap for cap in found.caps if is_own(cap, found.member)]
    zone = found.caps[0].timezone if found.caps else None
    today = found.at.astimezone(found.caps[0].resets.tzinfo if found.caps else UTC)
    periods = {
        "Today": Query(timezone=zone, filters={"day": f"{today:%F}"}, by=["tree"]),
        "This month": Query(timezone=zone, filters={"month": f"{today:%Y-%m}"}),
    }

    def query(db: Database) -> dict[str, Any]:
        spent = [(name, each, spending(db, each.scope(visit.now, UTC)).cost) for name, each in periods.items()]
        return {"spent": spent, "latest": find_runs(db, visit.now, "", "", 1)[0][:LATEST_RUNS]}

    return visit.read(query) | {
        "own": [(cap, usual_amount(cap.balance, cap.amount - cap.extended)) for cap in own],
        "shared": [cap for cap in found.caps if cap not in own],
        "PERIODS": PERIODS,
        "ask_text": ask_text,
        "resets_text": resets_text,
    }
