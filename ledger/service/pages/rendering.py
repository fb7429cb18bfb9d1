"""Templates become responses. They extend the reports' own templates, and load nothing from outside."""

from functools import cache
from pathlib import Path
from typing import Any
from zlib import crc32

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_ASSETS = {"pages.css": "text/css", "pages.js": "text/javascript", "icon.svg": "image/svg+xml"}

templates = Environment(
    loader=ChoiceLoader([PackageLoader("ledger.service.pages"), PackageLoader("projections.reports", "page")]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    auto_reload=False,
)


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
