"""Which requests are metered, which cost nothing, and which are refused. A route that is not listed is refused."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ledger.common.errors import InvalidInput
from ledger.providers.call import ModelCall
from ledger.providers.fields import Fields, require_few_values
from ledger.providers.provider import Api

# The usual words for them. An API's record adds its own.
_BILLED_ELSEWHERE = {
    "batches": r"/batches",
    "stored files": r"/files|/uploads?\b",
    "containers": r"/containers",
    "hosted agents": r"/(agents|assistants|threads|sessions|environments|interactions|evals)\b",
    "realtime sessions": r"/realtime",
    "image, audio and video routes": r"/(images|audio|videos)\b",
}


class RefusedRoute(NamedTuple):
    status: int
    message: str


class FreeIf(NamedTuple):
    """A route that is free at the API's own provider, where another host bills for a request of another form."""

    fits: Callable[[Fields], bool]
    other_form: str

    def require(self, body: bytes) -> None:
        require_few_values(body)
        if not self.fits(Fields(body or b"{}")):
            raise InvalidInput(_refusal(self.other_form))


Route = type[ModelCall] | FreeIf | RefusedRoute | None


def route_for(api: Api, method: str, path: str) -> Route:
    """`None` for one that costs nothing. `path` is what follows the upstream's prefix, without the query."""
    for pattern, route in api.routes().items():
        if re.fullmatch(pattern, f"{method} {path}", re.ASCII):
            return route
    for name, pattern in (*api.billed_elsewhere.items(), *_BILLED_ELSEWHERE.items()):
        if re.search(pattern, path):
            return RefusedRoute(403, _refusal(name))
    # The path is not repeated, since a client may have put a key in it.
    return RefusedRoute(404, "runtab's gateway does not know this route, so it cannot tell what it would cost")


def _refusal(what: str) -> str:
    return f"runtab's gateway refuses {what}: it cannot tell the cost from the answer"
