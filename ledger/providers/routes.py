"""Which requests are metered, which cost nothing, and which are refused. A route that is not listed is refused."""

import re
from typing import NamedTuple

from ledger.providers.call import ModelCall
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


def route_for(api: Api, method: str, path: str) -> type[ModelCall] | RefusedRoute | None:
    """`None` for one that costs nothing. `path` is what follows the upstream's prefix, without the query."""
    for pattern, route in api.routes().items():
        if re.fullmatch(pattern, f"{method} {path}", re.ASCII):
            return route
    for name, pattern in (*api.billed_elsewhere.items(), *_BILLED_ELSEWHERE.items()):
        if re.search(pattern, path):
            return RefusedRoute(403, f"runtab's gateway refuses {name}: it cannot tell the cost from the answer")
    # The path is not repeated, since a client may have put a key in it.
    return RefusedRoute(404, "runtab's gateway does not know this route, so it cannot tell what it would cost")
