"""A real `runtab serve` on a free loopback port."""

import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from ledger.access.tokens import CreateToken
from ledger.common.models import validate
from ledger.engine.client import Client


class Served:
    def __init__(self, store, *options, port=None, **popen):
        self.store, self.port = store, port or free_port()
        self.url, self.output = f"http://127.0.0.1:{self.port}", Path(f"serve-{self.port}.log").absolute()
        self._argv, self._popen = ["runtab", "serve", "--store", store, "--port", str(self.port), *options], popen
        self.start()

    def start(self):
        with open(self.output, "ab") as output:
            self.process = subprocess.Popen(self._argv, stdout=output, stderr=output, **self._popen)
        while self.process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.05)
        raise AssertionError(self.output.read_text())

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def token(self, name, role, **options):
        """A secret, made as by someone who can write the store itself."""
        client = Client(self.store)
        made = client.ask(validate(CreateToken, {"name": name, "role": role, **options}))
        client.close()
        return made.token


@contextmanager
def served(store, *options, **popen):
    service = Served(store, *options, **popen)
    try:
        yield service
    finally:
        service.stop()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
