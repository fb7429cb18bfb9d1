"""Who is at the browser.

The cookie holds the token itself. So any server can check it, none keeps a session, and it ends when the token does.
"""

import hmac
import re
import secrets
from contextlib import suppress
from datetime import datetime, timedelta
from typing import cast
from urllib.parse import urlencode
from weakref import WeakKeyDictionary

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ledger.common.errors import Forbidden, Refused, TooLarge, Unauthorized
from ledger.engine.boundary import Caller
from ledger.engine.wire import status_of
from ledger.rules.access.tokens import CreateToken
from ledger.service.oidc import sign_out
from ledger.service.pages.rendering import render
from ledger.service.service import Service
from ledger.store.tokens import all_tokens
from ledger.system.environment import host_name
from ledger.views.tokens import NewToken

COOKIE, COOKIE_LASTS = "runtab", timedelta(days=30)
LINK_LASTS = timedelta(minutes=15)
LARGEST_FORM = 64 * 1024
# Browsers read //host and /\\host as another site, and drop tabs and newlines before they look.
PATH_ON_THIS_SITE = re.compile(r"/(?![/\\])[!-~]*")

_links: WeakKeyDictionary[Service, tuple[str, datetime]] = WeakKeyDictionary()


class SignInNeeded(Exception):
    """The request has no token in force."""


def signed_in(request: Request) -> Caller:
    """Reads the store, so call it in a thread."""
    if not (secret := _secret(request)):
        raise SignInNeeded
    try:
        return _authenticate(request, secret)
    except Unauthorized as error:
        raise SignInNeeded(str(error)) from None


def csrf_token(request: Request) -> str:
    """For a form's `csrf` field. Only someone who has the token can work it out."""
    return hmac.new(_secret(request).encode(), b"runtab form", "sha256").hexdigest()


async def checked_form(request: Request) -> FormData:
    """The form, if it was sent from a page that this service gave to this person."""
    form = await form_from_this_site(request)
    if not _secret(request):
        raise SignInNeeded
    if not same(str(form.get("csrf", "")), csrf_token(request)):
        raise Forbidden("this form is from another sign-in; reload the page and try again")
    return form


def one_time_link(service: Service) -> str:
    """A path that makes the store's first token. Only this process knows it."""
    code = secrets.token_urlsafe(32)
    _links[service] = code, service.backend.now() + LINK_LASTS
    return f"/welcome?code={code}"


def _ask_for_token(request: Request) -> Response:
    return page(request, next=on_this_site(request.query_params.get("next", "")))


async def _sign_in(request: Request) -> Response:
    onward = "/"
    try:
        form = await form_from_this_site(request)
        secret, onward = str(form.get("token", "")).strip(), on_this_site(str(form.get("next", "")))
        await run_in_threadpool(_authenticate, request, secret)
    except (Unauthorized, Forbidden, TooLarge) as error:
        return page(request, status_of(error), next=onward, problem=str(error))
    return remember(request, RedirectResponse(onward, 303), secret)


async def _sign_out(request: Request) -> Response:
    await checked_form(request)
    with suppress(SignInNeeded):
        await run_in_threadpool(lambda: sign_out(request.app.state.service, signed_in(request)))
    return remember(request, RedirectResponse("/signin", 303), "")


def _welcome(request: Request) -> Response:
    if request.method == "HEAD" or "sec-purpose" in request.headers:
        return Response(status_code=412)  # a preview or a prefetch must not use up the link
    service: Service = request.app.state.service
    code, ends = _links.get(service, ("", None))
    valid = ends and service.backend.now() < ends and same(request.query_params.get("code", ""), code)
    if not (valid and _links.pop(service, None) and (secret := _first_token(service))):
        problem = "This link has been used or has expired. Sign in with a token."
        return page(request, 403, next="/", problem=problem)
    return remember(request, page(request, secret=secret, address=str(request.base_url).rstrip("/")), secret)


def _first_token(service: Service) -> str | None:
    if not all_tokens(service.backend.log, service.backend.now()):
        with suppress(Refused):  # another server's link came first, and took the name
            made = service.ask(CreateToken(name="admin", role="admin"), Caller("one-time-link", host_name()))
            return cast(NewToken, made).token
    return None


def _to_sign_in(request: Request, error: Exception) -> Response:
    if _bearer(request):  # a program, which cannot fill in a form
        response = page(request, 401, next="/", problem=str(error))
        response.headers["WWW-Authenticate"] = "Bearer"
        return response
    onward = request.url.path + (f"?{request.url.query}" if request.url.query else "")
    response = RedirectResponse("/signin?" + urlencode({"next": onward if request.method == "GET" else "/"}), 303)
    # A dead cookie is dropped, or each later request would count as a failed sign-in.
    return remember(request, response, "") if _secret(request) else response


async def form_from_this_site(request: Request) -> FormData:
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        ours = site in ("same-origin", "none")
    else:  # over plain HTTP a browser sends only Origin; what sends neither is no browser
        ours = "origin" not in headers or headers["origin"].partition("://")[2] == headers.get("host")
    if not ours:
        raise Forbidden("this form was sent from another site, so nothing was done")
    length = headers.get("content-length", "0")
    if "transfer-encoding" in headers or int(length) > LARGEST_FORM:
        raise TooLarge(f"a form must state its length, which is at most {LARGEST_FORM:,} bytes")
    return await request.form(max_files=0)


def _authenticate(request: Request, secret: str) -> Caller:
    service: Service = request.app.state.service
    return service.authenticate(secret, request.client.host if request.client else "")


def _bearer(request: Request) -> str:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def _secret(request: Request) -> str:
    return _bearer(request) or cookie(request)


def cookie(request: Request, name: str = COOKIE) -> str:
    return request.cookies.get(_cookie_name(request, name), "")


def _cookie_name(request: Request, name: str) -> str:
    # With the prefix, a browser lets no other host of the domain set it.
    return f"__Host-{name}" if request.url.scheme == "https" else name


def remember(
    request: Request, response: Response, secret: str, name: str = COOKIE, lasts: timedelta = COOKIE_LASTS
) -> Response:
    """An empty secret removes the cookie. It is Lax, so that a link in an alert opens signed in."""
    seconds, secure = int(lasts.total_seconds()) if secret else 0, request.url.scheme == "https"
    response.set_cookie(_cookie_name(request, name), secret, seconds, secure=secure, httponly=True, samesite="lax")
    return response


def page(request: Request, status: int = 200, **context: object) -> Response:
    return render(request, "signin.html", status_code=status, sign_in=request.app.state.sign_in, **context)


def on_this_site(target: str) -> str:
    return target if PATH_ON_THIS_SITE.fullmatch(target) else "/"


def same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


ROUTES = [
    Route("/signin", _ask_for_token),
    Route("/signin", _sign_in, methods=["POST"]),
    Route("/signout", _sign_out, methods=["POST"]),
    Route("/welcome", _welcome),
]
EXCEPTION_HANDLERS = {SignInNeeded: _to_sign_in}
