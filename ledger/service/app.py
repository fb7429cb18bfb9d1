"""The service's routes, put together."""

from starlette.applications import Starlette

from ledger.service import api
from ledger.service.service import Service


def make_app(service: Service) -> Starlette:
    app = Starlette(routes=api.ROUTES)
    app.state.service = service
    return app
