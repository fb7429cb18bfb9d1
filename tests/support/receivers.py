"""A webhook and a mail server on loopback, which keep what they are sent."""

import json
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler
from queue import Queue
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread

SECRET = "s3cr3t-path"


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.status
        status = self.server.rejects(body) or status
        self.server.meanwhile()
        if status == 200:
            self.server.messages.append(body)
            self.server.arrivals.put(body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *_):
        pass


class _Mail(StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                text = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.messages.append(message_from_bytes(text, policy=policy.default))
            self.wfile.write(b"250 ok\r\n")


@contextmanager
def _listening(handler, url):
    with ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads, server.port = True, server.server_address[1]
        server.url, server.messages, server.arrivals = url.format(server.port), [], Queue()
        server.status, server.meanwhile, server.rejects = 200, lambda: None, lambda body: None
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def webhook():
    """It answers with `status`, after calling `meanwhile`. `rejects` may give another status for a body."""
    return _listening(_Webhook, "json://127.0.0.1:{}/" + SECRET)


def mail_server():
    return _listening(_Mail, "mailto://127.0.0.1:{}?from=runtab@example.com&to=oncall@example.com&mode=insecure")
