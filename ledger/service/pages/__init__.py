"""The service's pages, rendered on the server from the projections."""

from starlette.routing import Route

from ledger.service.pages import spend, views
from ledger.service.pages.allowance import allowance
from ledger.service.pages.books import books
from ledger.service.pages.rendering import asset
from ledger.service.pages.visit import page

ROUTES = [
    page("/", views.waiting),
    page("/allowance", allowance),
    page("/caps", views.caps),
    page("/runs", views.runs),
    page("/run", views.run),
    page("/spend", spend.spend),
    page("/spend.csv", spend.spend_csv),
    page("/books", books),
    page("/raises", views.raises),
    Route("/static/{name}", asset),
]
