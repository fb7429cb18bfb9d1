"""What the gateway knows of each model API: its routes, the most that a request can cost, and how to read an answer."""

from ledger.gateway.apis.call import ModelCall
from ledger.gateway.apis.meter import Meter
from ledger.gateway.apis.providers import KEY_HEADERS, error_body, key_header
from ledger.gateway.apis.routes import FREE, Api, Refusal, route_for

__all__ = ["FREE", "KEY_HEADERS", "Api", "Meter", "ModelCall", "Refusal", "error_body", "key_header", "route_for"]
