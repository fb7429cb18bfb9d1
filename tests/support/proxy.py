"""A reverse proxy on loopback that can lose an answer, give its own, or speak TLS."""

from contextlib import closing, contextmanager
from http.client import HTTPConnection

from tests.support.mock_server import MockHandler, MockServer


class _Handler(MockHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self._body()
        with closing(HTTPConnection("127.0.0.1", self.server.upstream)) as upstream:
            headers = {name: value for name, value in self.headers.items() if name != "Transfer-Encoding"}
            upstream.request(self.command, self.path.removeprefix(self.server.prefix), body, headers)
            response = upstream.getresponse()
            answer = response.status, response.getheaders(), response.read()
        if answer := self.server.meddle(self.path, body, answer):
            self._send(*answer)
        self.close_connection = not answer

    do_POST = do_GET

    def _body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.body()
        body = b""
        while chunk := self.read(int(self.rfile.readline() or b"0", 16) + 2)[:-2]:
            body += chunk
        return body

    def _send(self, status, headers, body):
        self.send_response_only(status)
        for name, value in ({name.lower(): value for name, value in headers} | {"content-length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def proxy(service, meddle=lambda path, body, answer: answer, *, tls=None, prefix=""):
    """Gives its URL. `meddle` gets each of the service's answers, and returns it, another, or None to hang up."""
    with MockServer(_Handler, tls) as server:
        server.upstream, server.meddle, server.prefix = service.port, meddle, prefix
        yield server.url + prefix
