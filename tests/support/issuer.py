"""A small OpenID provider on loopback, which signs whatever a test asks for."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from joserfc import jwt
from joserfc.jwk import ECKey, KeySet


class MockIssuer:
    def __init__(self, url):
        self.url, self.requests = url, []
        self.answers = {
            "/.well-known/openid-configuration": {
                "issuer": url,
                "jwks_uri": f"{url}/keys",
                "authorization_endpoint": f"{url}/authorize",
                "token_endpoint": f"{url}/token",
            }
        }
        self.rotate()

    def rotate(self):
        self.key = ECKey.generate_key("P-256", auto_kid=True)
        self.answers["/keys"] = KeySet([self.key]).as_dict()

    def sign(self, **claims):
        """A claim that is None is left out."""
        now = int(time.time())
        claims = {"iss": self.url, "sub": "someone", "aud": "runtab", "iat": now, "exp": now + 3600} | claims
        given = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode({"alg": "ES256", "kid": self.key.kid}, given, self.key)


@contextmanager
def mock_issuer():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            issuer.requests.append((self.path, self.headers, body.decode()))
            answer = issuer.answers.get(self.path)
            self.send_response(200 if answer else 404)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        issuer = MockIssuer(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield issuer
        finally:
            server.shutdown()
