"""The loopback server under every mock.

It prints nothing: a command that runs in the test's process shares `sys.stderr` with the mock's threads.
"""

import socket
import ssl
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from threading import Thread


class MockServer(TCPServer):
    """It serves inside `with`, with a thread for each connection. At the end it hangs up and waits for them."""

    request_queue_size = 256

    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.server_port, self._connections = self.server_address[1], {}
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"

    def __enter__(self):
        self._accepting = Thread(target=self.serve_forever, args=(0.01,), daemon=True)
        self._accepting.start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        for connection in self._connections:
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)  # beneath any TLS, which its thread still uses
        for thread in self._accepting, *self._connections.values():
            thread.join(5)  # a failed test may have left it waiting

    def process_request(self, request, client_address):
        self._connections[request] = thread = Thread(target=self._serve, args=(request, client_address), daemon=True)
        thread.start()

    def _serve(self, request, client_address):
        """A client may leave at any time. Any other error ends the thread, which pytest reports with its traceback."""
        with request, suppress(ConnectionError, ssl.SSLError):
            self.finish_request(request, client_address)
            self.shutdown_request(request)


class MockHandler(BaseHTTPRequestHandler):
    def body(self):
        return self.read(int(self.headers.get("content-length", 0)))

    def read(self, size):
        if len(data := self.rfile.read(size)) < size:
            raise ConnectionAbortedError("the client left in mid-request")
        return data

    def log_message(self, *_):
        pass
