"""What each page shows. A view is rendered by the template of its name."""

from collections import defaultdict
from datetime import UTC
from typing import Any

from sqlite_utils import Database
from starlette.responses import RedirectResponse, Response

from ledger.common.errors import InvalidInput
from ledger.rules.caps.accounts import SHARED
from ledger.service.pages.drilling import other_breakdowns
from ledger.service.pages.visit import NotFound, Visit
from ledger.views.advice import HOW_TO_GO_ON, is_members_affair
from ledger.views.cap_text import open_asks
from ledger.views.caps import CapView, cap_views
from projections.projector import load_tree, load_trees, unreadable_trees
from projections.queries.caps import CapsNow
from projections.queries.grants import grants
from projections.queries.holds import live_holds
from projections.queries.notices import current_notices, notices_of
from projections.queries.paging import PAGE_SIZE, Paging
from projections.queries.query import Query
from projections.queries.runs import find_runs, lifetime
from projections.queries.scope import Scope
from projections.queries.spending import spending
from projections.queries.standing import LEFT_AFTER, Standing, standing, stopped_trees
from projections.queries.unknowns import unbounded_costs
from projections.reports.run import run_report

Context = dict[str, Any]
LONGEST_SEARCH = 200
# The run's page has these as cards, with their forms and links.
_AS_CARDS = {"about", "stopped", "caps", "raises", "by_unit", "by_model"}


def waiting(visit: Visit) -> Context | Response:
    if visit.who.role == "member":
        return RedirectResponse("/allowance", 303)
    today = Query(filters={"day": str(visit.now.date())}, by=["tree"])

    def query(db: Database) -> Context:
        trees = load_trees(db, stopped_trees(db, latest_first=True)).values()
        halted = [standing(tree, visit.now, visit.balances, visit.freeze) for tree in trees]
        halted = [each for each in halted if not (is_members_affair(each.situation) or each.situation.is_frozen)]
        left, halted = [each for each in halted if each.is_left], [each for each in halted if not each.is_left]
        waiting = [each for each in halted if each.situation.waits]
        waits = [each for each in waiting if not each.waits_only_for_caps]
        paging = Paging.of(visit.page_number, len(waits))
        return {
            "waiting": len(waiting),
            "full": _by_cap(visit, waiting),
            "left": left,
            "how_to_go_on": HOW_TO_GO_ON,
            "left_after": LEFT_AFTER,
            "waits": waits[paging.start : paging.start + PAGE_SIZE],
            "paging": paging,
            "freed": [each for each in halted if each.is_freed],
            "notices": current_notices(db, visit.now),
            "unreadable": unreadable_trees(db),
            "unknown": unbounded_costs(db, visit.now),
            "open": db.table("trees").count_where("state = 'open'"),
            "holds": live_holds(db, visit.now, visit.accounts),
            "today": spending(db, today.scope(visit.now, UTC)).cost,
            "of_today": today,
        }

    all_caps = CapsNow(visit.ledger).all
    return visit.read(query) | {"caps": _fullest_first(all_caps), "asks": open_asks(all_caps)}


def _by_cap(visit: Visit, waiting: list[Standing]) -> list[tuple[CapView, list[Standing]]]:
    """One decision frees all the runs that a cap stops, so they share a card."""
    stopped = defaultdict[tuple[str, str], list[Standing]](list)
    for run in waiting:
        for balance in run.full if run.waits_only_for_caps else ():
            stopped[balance.name, balance.value or SHARED].append(run)
    return [(cap, stopped[cap.name, cap.value or SHARED]) for cap in cap_views(visit.accounts, stopped, visit.now)]


def caps(visit: Visit) -> Context:
    answer = visit.ledger.caps()
    paging = Paging.of(visit.page_number, len(answer.caps))
    shown = _fullest_first(answer.caps)[paging.start : paging.start + PAGE_SIZE]
    return {"caps": shown, "paging": paging, "holds": visit.read(lambda db: live_holds(db, visit.now, visit.accounts))}


def runs(visit: Visit) -> Context:
    if len(search := visit.asked("q")) > LONGEST_SEARCH:
        raise InvalidInput(f"a search is at most {LONGEST_SEARCH} characters")
    found, paging = visit.read(lambda db: find_runs(db, visit.now, search, visit.asked("state"), visit.page_number))
    return {"found": found, "paging": paging, "longest_search": LONGEST_SEARCH}


def run(visit: Visit) -> Context:
    name, ledger = visit.asked("name"), visit.ledger

    def query(db: Database) -> Context:
        if not (row := db.execute("SELECT tree FROM runs WHERE run = ?", [name]).fetchone()):
            raise NotFound(f"there is no run {name[:LONGEST_SEARCH]!r} that this token may see")
        report = run_report(db, row[0], Scope(visit.now, zone=visit.now.tzinfo), [], CapsNow(ledger))
        granted, paging = grants(db, visit.ledger.log, visit.page_number, row[0])
        whole = Query(filters={"tree": row[0]})
        return {
            "run": standing(load_tree(db, row[0]), visit.now, visit.balances, visit.freeze),
            "report": report,
            "notices": notices_of(db, row[0]),
            "lifetime": lifetime(db, row[0]),
            "breakdowns": other_breakdowns(spending(db, whole.scope(visit.now, UTC)), whole, but=["run"]),
            "tables": [shown for shown in report.shown_tables() if shown.table.key not in _AS_CARDS],
            "caps": ledger.status(row[0]).caps,
            "holds": live_holds(db, visit.now, visit.accounts),
            "granted": granted,
            "paging": paging,
        }

    return visit.read(query)


def raises(visit: Visit) -> Context:
    granted, paging = visit.read(lambda db: grants(db, visit.ledger.log, visit.page_number))
    return {"granted": granted, "paging": paging}


def _fullest_first(caps: list[CapView]) -> list[CapView]:
    return sorted(caps, key=lambda cap: -(cap.at_least + cap.held + cap.reserved) / cap.amount)
