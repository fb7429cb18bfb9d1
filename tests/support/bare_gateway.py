"""The gateway by itself on a real server, with a test's own timings and way to the ledger. A token is a run's name."""

import asyncio
import json
import socket
import sys
import threading
from contextlib import contextmanager
from http.client import HTTPConnection

import uvicorn

from ledger.client.client import Client
from ledger.common.errors import Unauthorized
from ledger.config.upstreams import Upstream
from ledger.gateway.app import Gateway
from ledger.gateway.payers import Payer
from ledger.gateway.waiting import Timing
from ledger.providers.registry import APIS
from tests.support.gateway import KEYS

TOKEN = "token-of-"


class BareGateway:
    """`commits` has the commands of each submit. A test may replace `submit`, and set `payer`'s options."""

    def __init__(self, url, shorten=True, keys=KEYS, upstreams=None, http="h11", **timing):
        self.client, self.commits, self.payer = Client(), [], {}
        self.submit = self.client.submit
        upstreams = upstreams or {name: Upstream(APIS[name], url, keys.get(name)) for name in KEYS}
        timing = Timing(**{"renewal": 600} | timing)
        self.app = Gateway(upstreams, shorten, self.client.project, self._find_payer, timing)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port, self.loop = self.listener.getsockname()[1], asyncio.new_event_loop()
        self.server = uvicorn.Server(uvicorn.Config(self.app, http=http, ws="none", lifespan="off", log_config=None))

    def _find_payer(self, secret, headers):
        if not secret.startswith(TOKEN):
            raise Unauthorized("that is no token")
        return Payer(secret.removeprefix(TOKEN), "work", None, self._submit, **self.payer)

    def _submit(self, commands):
        answers = self.submit(commands)
        self.commits.append(commands)
        return answers

    def serve(self):
        self.loop.run_until_complete(self.app.start())
        self.loop.run_until_complete(self.server.serve([self.listener]))
        self.loop.run_until_complete(self.app.close())
        self.loop.close()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(60)

    def ask(self, call, run="r", headers=()):
        return ask(self.port, call, run, headers)


def ask(port, call, run="r", headers=()):
    """The connection, with the request sent."""
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    body = json.dumps(call.body) if isinstance(call.body, dict) else call.body
    connection.request("GET" if body is None else "POST", call.path, body, {"x-api-key": TOKEN + run} | dict(headers))
    return connection


@contextmanager
def bare_gateway(url, **options):
    gateway = BareGateway(url, **options)
    thread = threading.Thread(target=gateway.serve)
    thread.start()
    try:
        yield gateway
    finally:
        gateway.server.should_exit = gateway.server.force_exit = True
        thread.join(60)
        gateway.client.close()


if __name__ == "__main__":
    alone = BareGateway(sys.argv[1], renewal=0.05)
    print(alone.port, flush=True)
    alone.serve()
