"""The routes of `runtab login` and `runtab logout`."""

import json

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ledger.common.errors import Unauthorized
from ledger.engine import wire
from ledger.engine.boundary import Caller
from ledger.engine.requests import answer_line
from ledger.service.access_log import LogEntry, log_entry
from ledger.service.api import body_of, respond, route
from ledger.service.oidc import sign_in_of, sign_out
from ledger.service.service import Service
from ledger.views.tokens import TokenView

LARGEST_BODY = 16 * 1024


def _offer(request: Request) -> Response:
    sign_in = request.app.state.sign_in
    return respond(json.dumps({"url": sign_in.address(request) if sign_in else None}).encode())


async def _redeem(request: Request) -> Response:
    sign_in, sent = sign_in_of(request), wire.decode(await body_of(request, LARGEST_BODY), wire.LoginCode)
    try:
        made = await run_in_threadpool(sign_in.finish, sign_in.address(request), sent.code, sent.verifier, sent.role)
    except Unauthorized:
        log_entry.get(LogEntry()).failed = True
        raise
    return respond(answer_line(made))


async def _whoami(request: Request, service: Service, who: Caller) -> Response:
    return respond(answer_line(TokenView(**dict(who.token or {}))))


async def _logout(request: Request, service: Service, who: Caller) -> Response:
    return respond(json.dumps({"ended": await run_in_threadpool(sign_out, service, who)}).encode())


ROUTES = [
    Route("/v2/login", _offer),
    Route("/v2/login", _redeem, methods=["POST"]),
    route("/v2/whoami", "GET", _whoami),
    route("/v2/logout", "POST", _logout),
]
