"""Getting a key from the service through the browser, as a native app does (RFC 8252), and ending it."""

import json
import secrets
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from ledger.client.client import TIMEOUT
from ledger.client.connection import Connection
from ledger.common.errors import InvalidInput, RuntabError, Unauthorized
from ledger.common.pkce import challenge_for
from ledger.engine import wire
from ledger.rules.access.people import PersonsRole
from ledger.system.environment import seconds_from
from ledger.system.network import is_safe_url
from ledger.views.tokens import NewToken, TokenView

WAIT_SECONDS = 600


def service_url(typed: str) -> str:
    url = typed.strip().rstrip("/")
    if not is_safe_url(url := url if "://" in url else f"https://{url}") or set("?#") & set(url):
        raise InvalidInput("the service's URL looks like https://runtab.example.com; http is only for localhost")
    return url


def has_provider(url: str) -> bool:
    if (address := json.loads(_ask(url, "/v2/login"))["url"]) not in (None, url):
        raise InvalidInput(f"people sign in to this service at {address}; give that URL")
    return address is not None


def with_token(url: str, secret: str) -> NewToken:
    return NewToken(**dict(TokenView.model_validate_json(_ask(url, "/v2/whoami", secret))), token=secret)


def log_out(url: str, secret: str) -> bool:
    """Whether the key is now of no use to anyone."""
    with suppress(Unauthorized):
        return bool(json.loads(_ask(url, "/v2/logout", secret, b""))["ended"])
    return True


def through_browser(url: str, role: PersonsRole, show: Callable[[str], None]) -> NewToken:
    state, verifier, arrived = secrets.token_urlsafe(32), secrets.token_urlsafe(32), threading.Event()
    first, outcome = threading.Lock(), list[NewToken | RuntabError]()

    def redeem(given: dict[str, str]) -> NewToken:
        if given.get("iss") != url:  # this service sent the browser on to another, whose code it must not get
            raise Unauthorized(f"the browser signed in to another service than {url}")
        if "code" not in given:
            raise Unauthorized(given.get("error", "the sign-in was refused"))
        sent = wire.encode(wire.LoginCode(given["code"], verifier, role))
        return NewToken.model_validate_json(_ask(url, "/v2/login", None, sent))

    class Receiver(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            given = dict(parse_qsl(urlsplit(self.path).query))
            is_ours = secrets.compare_digest(given.get("state", "").encode(), state.encode())
            if not (is_ours and first.acquire(blocking=False)):
                return self.send_error(404)
            try:
                outcome.append(made := redeem(given))
                said = f"You are signed in to runtab as {made.user}. You can close this tab."
            except RuntabError as error:
                outcome.append(error)
                said = f"You are not signed in to runtab: {error}"
            with suppress(OSError):  # the tab may be closed
                self.send_response(200)
                self.send_header("Content-Type", "text/plain; charset=utf-8")
                self.send_header("Content-Length", str(len(said.encode())))
                self.end_headers()
                self.wfile.write(said.encode())
            arrived.set()

        def log_message(self, format: str, *args: object) -> None:
            pass

    # With threads, because a browser opens spare connections and sends nothing on them.
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            query = {"port": server.server_port, "state": state, "challenge": challenge_for(verifier), "role": role}
            show(f"{url}/signin/terminal?{urlencode(query)}")
            if not arrived.wait(WAIT_SECONDS):
                raise RuntabError(f"nobody signed in within {WAIT_SECONDS // 60} minutes")
        finally:
            server.shutdown()
    if isinstance(outcome[0], RuntabError):
        raise outcome[0]
    return outcome[0]


def _ask(url: str, path: str, token: str | None = None, body: bytes | None = None) -> bytes:
    with closing(Connection(url, token, seconds_from("RUNTAB_TIMEOUT", TIMEOUT), {})) as connection:
        return connection.send(path, body, once=True)
