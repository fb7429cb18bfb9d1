"""The library's own list in the form in which it is published, and a loopback server that has it."""

import dataclasses
import json
from contextlib import contextmanager
from datetime import date, time
from decimal import Decimal
from functools import cache

from genai_prices.data import providers
from genai_prices.data_units import unit_data
from genai_prices.types import ModelPrice

from tests.support.mock_server import MockHandler, MockServer


def _plain(value):
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, date | time):
        return value.isoformat()
    assert isinstance(value, ModelPrice) or dataclasses.is_dataclass(value)
    return {name.rstrip("_"): each for name, each in vars(value).items() if each is not None and name != "extractors"}


@cache
def _text():
    return json.dumps({"units": unit_data, "providers": providers}, default=_plain)


def published():
    return json.loads(_text())


def models_of(price_list, provider):
    return next(each for each in price_list["providers"] if each["id"] == provider)["models"]


def with_model(price_list, name, provider="anthropic", **rates):
    """It comes first, so it also takes the place of one that is listed."""
    entry = {"id": name, "match": {"equals": name}, "prices": {f"{kind}_mtok": rate for kind, rate in rates.items()}}
    models_of(price_list, provider).insert(0, entry)
    return price_list


@contextmanager
def serving(body, status=200, headers=()):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()

    class Handler(MockHandler):
        def do_GET(self):
            self.send_response(status)
            for name, value in (("content-length", len(body)), *headers):
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with MockServer(Handler) as server:
        yield f"{server.url}/prices.json"
