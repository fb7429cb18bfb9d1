"""A real `runtab serve` on a free loopback port."""

import json
import re
import subprocess
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPMessage
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from ledger.client.client import Client
from ledger.common.models import validate
from ledger.rules.access.tokens import CreateToken


class Answered(NamedTuple):
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Served:
    """`output` is the file that has all it wrote. It keeps its port when it is started again."""

    def __init__(self, store, *options, port=None, **popen):
        self.store, self.port, self.output = store, port or 0, Path(f"serve-{uuid4().hex[:8]}.log").absolute()
        self._options, self._popen = options, popen
        self.start()

    def start(self, **popen):
        self._popen |= popen
        argv = ["runtab", "serve", "--store", self.store, "--port", str(self.port), *self._options]
        with open(self.output, "ab") as output:
            earlier = output.tell()
            self.process = subprocess.Popen(argv, stdout=output, stderr=output, **self._popen)
        while not (said := re.search(rb"Serving .* at (\S+:(\d+))\n", self.output.read_bytes()[earlier:])):
            assert self.process.poll() is None, self.output.read_text()
            time.sleep(0.05)
        self.url, self.port = said[1].decode(), int(said[2])

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def token(self, name, role, **options):
        """A secret, made as by someone who can write the store itself."""
        client = Client(self.store)
        made = client.ask(validate(CreateToken, {"name": name, "role": role, **options}))
        client.close()
        return made.token

    def request(self, path, token=None, body=None, headers=()):
        """A GET or, with a body, a POST. A dict is sent as JSON."""
        headers = dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {})
        body = json.dumps(body) if isinstance(body, dict) else body
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return Answered(response.status, response.headers, response.read())

    def command(self, token, op, /, **options):
        return self.request("/v1/commands", token, {"op": op, **options})


@contextmanager
def served(store, *options, **popen):
    service = Served(store, *options, **popen)
    try:
        yield service
    finally:
        service.stop()
