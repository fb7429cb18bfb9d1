"""Templates become responses. They extend the reports' own templates, and load nothing from outside."""

from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, cast
from urllib.parse import parse_qsl, urlencode
from zlib import crc32

from jinja2 import PackageLoader
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from ledger.common.calendar import Period, period_name, zone_named
from ledger.common.money import format_money
from ledger.common.text import plain
from ledger.rules.budget.balances import nearly_used
from ledger.rules.budget.limits import LIMITS
from ledger.rules.caps.commands import LONGEST_ASK
from ledger.service.pages.forms import missing_field
from ledger.views.caps import CapView
from ledger.views.correction_text import cost_before, repriced_notes
from ledger.views.totals import share
from projections.queries.caps import spent_under
from projections.queries.query import MOST_FILTERS, Query
from projections.queries.scope import LABEL
from projections.reports.formats import html_templates

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_NOUNS = {"tree": "run", "run": "run or child", "agent_type": "subagent"}
_ASSETS = {"pages.css": "text/css", "pages.js": "text/javascript", "icon.svg": "image/svg+xml"}

templates = html_templates(UTC, PackageLoader("ledger.service.pages"))


def _distance(at: datetime, now: datetime) -> str:
    """What is more than two days past has its date."""
    minutes = abs(at - now) // timedelta(minutes=1)
    hours = minutes // 60
    if at < now and hours >= 48:
        return str(at.astimezone(UTC).date())
    span = f"{minutes} min" if hours < 2 else f"{hours} h" if hours < 48 else f"{hours // 24} days"
    return "now" if not minutes else f"in {span}" if at > now else f"{span} ago"


def _spend_url(query: Query, suffix: str = "") -> str:
    return f"/spend{suffix}?{query.address()}"


def _covered_url(cap: CapView) -> str:
    """What was spent in the cap's present period, by the runs that it covers."""
    filters: dict[str, str | None] = {}
    since, until = (cap.from_.isoformat(), cap.resets.isoformat()) if cap.per == "hour" else (None, None)
    if not since:
        filters[cap.per] = period_name(cap.from_, cast(Period, cap.per), zone_named(cap.timezone))
    filters |= {LABEL + name: value for name, value in cap.labels.items()}
    filters |= {"repo": cap.repo} if cap.repo else {}
    filters |= {cap.each: cap.value or None} if cap.each else {}
    return _spend_url(Query(since, until, cap.timezone, dict(islice(filters.items(), MOST_FILTERS)), by=["tree"]))


templates.filters |= {
    "sentence": lambda text: plain(text[:1].upper() + text[1:]),
    "distance": _distance,
    "run_url": lambda name: "/run?" + urlencode({"name": name}),
    "spend_url": _spend_url,
    "filter_url": lambda value, by: _spend_url(Query(filters={by: value or None})),
    "address_pairs": lambda query: parse_qsl(query.address()),
    "noun": lambda by: _NOUNS.get(by, by.removeprefix(LABEL)),
    "exact": format_money,
    "covered_url": _covered_url,
    "under_cap": lambda holds, cap: [each for each in holds if each.is_under(cap)],
}
templates.globals |= {"spent_under": spent_under, "share": share, "nearly_used": nearly_used, "LIMITS": LIMITS}
templates.globals |= {"missing_field": missing_field, "repriced_notes": repriced_notes, "LONGEST_ASK": LONGEST_ASK}
templates.globals |= {"cost_before": cost_before}


def render(request: Request, name: str, /, *, status_code: int = 200, **context: Any) -> HTMLResponse:
    page = templates.get_template(name).render(context, request=request, asset=_asset_url)
    return HTMLResponse(page, status_code, HEADERS)


def asset(request: Request) -> Response:
    """Open to all, since the sign-in page needs them."""
    if (name := request.path_params["name"]) not in _ASSETS:
        raise HTTPException(404)
    headers = HEADERS | {"Cache-Control": "public, max-age=86400"}
    return Response(_asset(name), headers=headers, media_type=_ASSETS[name])


@cache
def _asset(name: str) -> bytes:
    shared = templates.get_template("report.css").render().encode() if name == "pages.css" else b""
    return shared + (Path(__file__).parent / "static" / name).read_bytes()


def _asset_url(name: str) -> str:
    return f"/static/{name}?{crc32(_asset(name)):08x}"
