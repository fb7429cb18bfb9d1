"""The ways that a request ends without an answer from the upstream."""

import logging
import traceback

import msgspec
from starlette.responses import Response

from ledger.common.errors import Behind, Forbidden, InvalidInput, Refused, RuntabError, Unauthorized
from ledger.providers.provider import Api

logger = logging.getLogger("runtab.gateway")


class GatewayError(Exception):
    """The gateway answers by itself. The message goes to the client, so it quotes no key and no prompt."""

    def __init__(self, status: int, message: str, *, may_retry: bool = False) -> None:
        super().__init__(message if message.startswith("runtab") else f"runtab: {message}")
        self.status, self.may_retry = status, may_retry


class ClientLeft(Exception):
    """Before its call was made."""


def error_response(api: Api, error: Exception) -> Response:
    """In that API's shape. It logs what the client is not told."""
    failure = _for_the_client(error)
    body = msgspec.json.encode(api.error(failure.status, str(failure)))
    return Response(body, failure.status, {"x-should-retry": str(failure.may_retry).lower()}, "application/json")


def _for_the_client(error: Exception) -> GatewayError:
    if isinstance(error, GatewayError):
        return error
    for kind, status in (Unauthorized, 401), (Forbidden, 403), (InvalidInput, 400), (Refused, 402), (Behind, 503):
        if isinstance(error, kind):
            return GatewayError(status, str(error))
    if isinstance(error, RuntabError):  # where the store is, is the server's business
        logger.warning("A call was not made: %s", error)
        return GatewayError(503, "the ledger could not be reached, so the call was not made", may_retry=True)
    # Without its message, which could quote a key or a prompt.
    logger.error("A call failed with %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return GatewayError(500, "the gateway failed; its log says where")
