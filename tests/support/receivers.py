"""A webhook and a mail server on loopback, which keep what they are sent."""

import json
from contextlib import contextmanager
from email import message_from_bytes, policy
from itertools import takewhile
from queue import Queue
from socketserver import StreamRequestHandler

from tests.support.mock_server import MockHandler, MockServer

SECRET = "s3cr3t-path"


class _Webhook(MockHandler):
    def do_POST(self):
        body, status = json.loads(self.body()), self.server.status
        status = self.server.rejects(body) or status
        self.server.meanwhile()
        if status == 200:
            self.server.messages.append(body)
            self.server.arrivals.put(body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(b"ok")


class _Mail(StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                text = b"".join(takewhile(b".\r\n".__ne__, self.rfile))
                self.server.messages.append(message_from_bytes(text, policy=policy.default))
            self.wfile.write(b"250 ok\r\n")


@contextmanager
def _listening(handler, url):
    with MockServer(handler) as server:
        server.port = server.server_port
        server.url, server.messages, server.arrivals = url.format(server.port), [], Queue()
        server.status, server.meanwhile, server.rejects = 200, lambda: None, lambda body: None
        yield server


def webhook():
    """It answers with `status`, after calling `meanwhile`. `rejects` may give another status for a body."""
    return _listening(_Webhook, "json://127.0.0.1:{}/" + SECRET)


def mail_server():
    return _listening(_Mail, "mailto://127.0.0.1:{}?from=runtab@example.com&to=oncall@example.com&mode=insecure")
