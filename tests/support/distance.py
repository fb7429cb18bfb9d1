"""A PostgreSQL server on this machine, made to seem further away."""

import multiprocessing
import socket
import tempfile
import threading
import time
from contextlib import contextmanager, suppress

SOCKET = ".s.PGSQL.5432"


@contextmanager
def far_away(server, url, seconds):
    """The URL through a proxy that adds that long to each round trip."""
    with tempfile.TemporaryDirectory(dir=server.folder) as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/{SOCKET}")
        listener.listen()
        arguments = listener, f"{server.folder}/{SOCKET}", seconds
        proxy = multiprocessing.get_context("fork").Process(target=_serve, args=arguments)
        proxy.start()
        try:
            yield url.replace(str(server.folder), folder)
        finally:
            proxy.kill()
            proxy.join()


def _serve(listener, address, seconds):
    while True:
        client, server = listener.accept()[0], socket.socket(socket.AF_UNIX)
        server.connect(address)
        for way in ((client, server, seconds), (server, client, 0)):
            threading.Thread(target=_pump, args=way, daemon=True).start()


def _pump(source, sink, seconds):
    with suppress(OSError):
        while data := source.recv(65536):
            if seconds:
                time.sleep(seconds)
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
