"""The service's pages, rendered on the server from the projections."""

from starlette.routing import Route

from ledger.service.pages.rendering import asset

ROUTES = [Route("/static/{name}", asset)]
