"""A network that can go silent and heal: a proxy on loopback, before a port of the test's own."""

import ctypes
import re
import socket
import struct
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler

from tests.support.mock_server import MockServer

ASKS, ANSWERS = "asks", "answers"
BOTH = ASKS, ANSWERS
_ATTACH_FILTER, _DETACH_FILTER = 26, 27  # Linux's socket options
_DROP_EVERY_PACKET = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))


class Partition(MockServer):
    """Nobody is told of a cut. What was sent meanwhile arrives when it heals, as it does with TCP."""

    def __init__(self, port):
        super().__init__(_Handler)
        self.far_port, self.far_ends, self.has_cut = port, [], threading.Event()
        self._flows, self._trap = {way: threading.Event() for way in BOTH}, None
        self.heal()

    def cut(self, ways=BOTH):
        for way in ways:
            self._flows[way].clear()
        for end in self.far_ends if ways == BOTH else ():  # so that not even the kernel acknowledges anything
            with suppress(OSError):
                program = struct.pack("HP", 1, ctypes.addressof(_DROP_EVERY_PACKET))
                end.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, program)
        self.has_cut.set()

    def cut_at(self, pattern, ways=BOTH, *, passing=slice(0)):
        """When a client next sends that. `passing` is the part of what it sends that still gets through."""
        self._trap = pattern, ways, passing

    def heal(self):
        self.has_cut.clear()
        for end in self.far_ends:
            with suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, _DETACH_FILTER, 0)
        for flow in self._flows.values():
            flow.set()

    def __exit__(self, *_):
        self.heal()
        super().__exit__()

    def carry(self, way, source, sink):
        with suppress(OSError):
            while data := source.recv(2**20):
                if way == ASKS and (trap := self._trap) and re.search(trap[0], data, re.DOTALL):
                    self._trap, (_, ways, passing) = None, trap
                    self.cut(ways)
                    data = data[sink.send(data[passing]) :]
                self._flows[way].wait()
                sink.sendall(data)
        self._flows[way].wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class _Handler(BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.far_port)) as far:
            for end in far, self.request:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.server.far_ends.append(far)
            back = threading.Thread(target=self.server.carry, args=(ANSWERS, far, self.request), daemon=True)
            back.start()
            self.server.carry(ASKS, self.request, far)
            back.join()
