"""The service's routes, put together."""

from typing import cast

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from ledger.common.errors import RuntabError
from ledger.service import api, logins, metrics, openapi, pages
from ledger.service.access_log import AccessLog
from ledger.service.ci import CiDoor
from ledger.service.gateway import MountedGateway
from ledger.service.oidc import sign_in_for
from ledger.service.pages import provider, signin
from ledger.service.pages.rendering import render
from ledger.service.service import Service


def make_app(service: Service) -> Starlette:
    latency, gateway = metrics.latency_histogram(), MountedGateway(service)
    app = Starlette(
        lifespan=gateway.lifespan,
        routes=[
            *gateway.routes,
            *CiDoor(service).routes,
            *api.ROUTES,
            *metrics.ROUTES,
            *openapi.ROUTES,
            *signin.ROUTES,
            *provider.ROUTES,
            *logins.ROUTES,
            *pages.ROUTES,
        ],
        middleware=[Middleware(AccessLog, latency)],
        exception_handlers={
            RuntabError: _expected,
            HTTPException: _not_served,
            Exception: _unexpected,
            **signin.EXCEPTION_HANDLERS,
        },
    )
    app.state.service, app.state.latency, app.state.gateway = service, latency, gateway
    app.state.sign_in = sign_in_for(service)
    return app


def _expected(request: Request, error: Exception) -> Response:
    return api.failure(cast(RuntabError, error))


def _not_served(request: Request, error: Exception) -> Response:
    refusal = cast(HTTPException, error)
    if refusal.status_code in (404, 405) and "text/html" in request.headers.get("accept", ""):
        return render(
            request, "problem.html", status_code=refusal.status_code, problem="there is no page at this address"
        )
    return JSONResponse({"ok": False, "error": refusal.detail.lower()}, refusal.status_code, refusal.headers)


def _unexpected(request: Request, error: Exception) -> Response:
    return api.respond(b'{"ok":false,"error":"the service met a fault in runtab; its log has the details"}', 500)
