"""The browser's trip to the identity provider and back, for the pages or for `runtab login`.

A cookie ties the way back to the way there. For `runtab login`, the code then goes to a port on the browser's own
machine, and only the command that has the verifier can use it. So a link from someone else gets them nothing.
"""

import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Annotated
from urllib.parse import urlencode

from pydantic import Field
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ledger.common.errors import RuntabError, Unauthorized
from ledger.common.models import Model, validate
from ledger.common.pkce import challenge_for
from ledger.engine.wire import status_of
from ledger.rules.access.people import PersonsRole
from ledger.service.oidc import CALLBACK, sign_in_of
from ledger.service.pages import signin
from ledger.service.pages.rendering import render

TRIP_LASTS = timedelta(minutes=15)
_COOKIE = "runtab-trip"
_Random = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{43}$")]


class _Terminal(Model):
    """What `runtab login` puts in its link."""

    port: int = Field(ge=1024, le=65535)
    state: _Random
    challenge: _Random
    role: PersonsRole


class _Trip(Model):
    state: str
    verifier: str = ""
    next: str = "/"
    terminal: _Terminal | None = None


def _start(request: Request) -> Response:
    sign_in, onward = sign_in_of(request), signin.on_this_site(request.query_params.get("next", "")[:2000])
    trip = _Trip(state=secrets.token_urlsafe(32), verifier=secrets.token_urlsafe(32), next=onward)
    there = sign_in.start(sign_in.address(request), trip.state, challenge_for(trip.verifier), None)
    return _with_trip(request, RedirectResponse(there, 303), trip)


def _ask_about_terminal(request: Request) -> Response:
    """Any program can open a link, and the provider may let its person through without a word."""
    sign_in_of(request)
    return render(request, "terminal.html", terminal=validate(_Terminal, dict(request.query_params)))


async def _start_for_terminal(request: Request) -> Response:
    try:
        sign_in, terminal = sign_in_of(request), validate(_Terminal, dict(await signin.form_from_this_site(request)))
        trip, address = _Trip(state=secrets.token_urlsafe(32), terminal=terminal), sign_in.address(request)
        there = await run_in_threadpool(sign_in.start, address, trip.state, terminal.challenge, terminal.role)
    except RuntabError as error:
        return _problem(request, error)
    response = render(request, "terminal.html", there=there)
    response.headers["Refresh"] = f"0; url={there}"  # our policy lets no form be redirected to another site
    return _with_trip(request, response, trip)


def _come_back(request: Request) -> Response:
    sign_in, trip, given = sign_in_of(request), _trip_of(request), request.query_params
    address, code = sign_in.address(request), given.get("code", "")
    refusal = "" if code else f"the identity provider said: {given.get('error_description') or given.get('error')}"
    if trip.terminal:
        answer = {"state": trip.terminal.state, "iss": address} | ({"code": code} if code else {"error": refusal[:300]})
        response: Response = RedirectResponse(f"http://127.0.0.1:{trip.terminal.port}/?{urlencode(answer)}", 303)
    elif refusal:
        raise Unauthorized(refusal[:300])
    else:
        made = sign_in.finish(address, code, trip.verifier, None)
        response = signin.remember(request, RedirectResponse(signin.on_this_site(trip.next), 303), made.token)
    return _with_trip(request, response, None)


def _with_trip(request: Request, response: Response, trip: _Trip | None) -> Response:
    value = urlsafe_b64encode(trip.model_dump_json().encode()).decode().rstrip("=") if trip else ""
    response.headers["Cache-Control"] = "no-store"
    return signin.remember(request, response, value, _COOKIE, TRIP_LASTS)


def _trip_of(request: Request) -> _Trip:
    with suppress(ValueError):
        trip = _Trip.model_validate_json(urlsafe_b64decode(signin.cookie(request, _COOKIE) + "=="))
        if signin.same(request.query_params.get("state", ""), trip.state):
            return trip
    raise Unauthorized("this sign-in began in another browser or tab, or too long ago; start again")


def _problem(request: Request, error: RuntabError) -> Response:
    return signin.page(request, status_of(error), next="/", problem=str(error))


def _get(path: str, handle: Callable[[Request], Response]) -> Route:
    def endpoint(request: Request) -> Response:
        try:
            return handle(request)
        except RuntabError as error:
            return _problem(request, error)

    return Route(path, endpoint)


ROUTES = [
    _get("/signin/start", _start),
    _get("/signin/terminal", _ask_about_terminal),
    Route("/signin/terminal", _start_for_terminal, methods=["POST"]),
    _get(CALLBACK, _come_back),
]
