"""HTTP to the service, on the standard library's client: the hook pays for every import."""

import json
import os
import re
import ssl
import time
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from select import POLLIN, poll
from typing import BinaryIO, NamedTuple
from urllib.parse import SplitResult, unquote, urlencode, urlsplit

from ledger.common.durations import back_off
from ledger.common.errors import InvalidInput, StoreError, Unauthorized
from ledger.engine.wire import TIME_HEADER, error_of
from ledger.store.pool import Pool
from ledger.system.network import is_loopback, proxy_for, tls_context

LONG_SECONDS = 3600  # for the service to check a whole bundle, or to count or reprice every tree
IDLE_SECONDS = 60  # after longer, a router or a laptop's sleep may have dropped a connection without a word
_BLOCK = 256 * 1024
_OUTAGES = 502, 503, 504
_VISIBLE_ASCII = re.compile(r"[!-~]+")


class _Passing(Exception):
    """A failure that a restart would explain."""


class _Unsent(_Passing):
    """The request cannot have arrived."""


class _Unavailable(_Passing):
    """The service itself has said why it cannot go on."""


class _Proxy(NamedTuple):
    host: str
    port: int
    headers: dict[str, str]


@dataclass
class _Kept:
    http: HTTPConnection
    used_at: float = 0  # by the calendar, which goes on while a laptop sleeps

    def is_usable(self) -> bool:
        """A kept socket with something to read has been closed from the other end."""
        if self.http.sock is None or abs(time.time() - self.used_at) > IDLE_SECONDS:
            return False
        waiting = poll()
        waiting.register(self.http.sock, POLLIN)
        return not waiting.poll(0)

    def close(self) -> None:
        self.http.close()


class Connection:
    """Threads and forks may share one. A request must be safe to send twice, or be marked `once`."""

    def __init__(self, url: str, token: str | None, timeout: float, headers: dict[str, str]) -> None:
        """`token` is `None` for the routes that need none."""
        self._url, self._timeout, self._needs_token = _parsed(url), timeout, token is not None
        self.token: Callable[[], str] = lambda: token or ""  # asked before each request
        self._headers = headers | {"User-Agent": "runtab"}
        self._pool: Pool[_Kept] = Pool(timeout)
        self._ahead: timedelta | None = None
        self.name, host = self._url.geturl(), self._url.hostname or ""
        self._proxy, self._prefix = _proxy_for(self.name), self._url.path
        if self._proxy and self._url.scheme == "http":  # with no tunnel, the proxy reads each request
            self._prefix, self._headers = self.name, self._headers | self._proxy.headers
        is_exposed = token and self._url.scheme == "http" and not is_loopback(host)
        self.warning = f"the token goes to {host} unencrypted; use an https:// URL" if is_exposed else None

    def now(self) -> datetime:
        """By the service's clock."""
        if self._ahead is None:
            self.get("/v2/apis")  # any answer has the time
        return datetime.now(UTC) + (self._ahead or timedelta())

    def get(self, path: str, **query: object) -> bytes:
        given = {name: value for name, value in query.items() if value is not None}
        return self.send(f"{path}?{urlencode(given, errors='replace')}")

    def send(
        self,
        path: str,
        body: bytes | BinaryIO | None = None,
        *,
        writes: bool = False,
        slow: bool = False,
        once: bool = False,
    ) -> bytes:
        """Tries again until the timeout, so that a restart of the service goes unnoticed.

        The answer to a `slow` request is waited for, since it would take effect all the same. One is sent only `once`
        if a second answer would leave out what the first had done.
        """
        if not _VISIBLE_ASCII.fullmatch(token := self.token()) and self._needs_token:
            fault = "what it has is not one" if token else _how_to_get_a_token()
            raise Unauthorized(f"{self.name} needs a token in RUNTAB_TOKEN; {fault}")
        deadline, pauses, doubt = time.monotonic() + self._timeout, back_off(0.02, 0.5), ""
        while True:
            try:
                status, answer = self._attempt(path, body, token, max(deadline - time.monotonic(), 0.5), slow)
            except _Passing as failure:
                if writes and not isinstance(failure, _Unsent):
                    if slow and not doubt:  # a proxy may have cut it short, after the time for retries had passed
                        deadline = time.monotonic() + self._timeout
                    doubt = " (an attempt that got no answer may have been recorded)"
                if once and not isinstance(failure, _Unsent):
                    done = " (it may still be at work, or have done a part; it is safe to ask again)" * writes
                    raise StoreError(f"{self.name}{self._via} did not answer: {failure}{done}") from None
                if time.monotonic() + (pause := next(pauses)) > deadline:
                    if isinstance(failure, _Unavailable):
                        raise StoreError(f"{self.name} is unavailable: {failure}{doubt}") from None
                    raise StoreError(f"cannot reach {self.name}{self._via}: {failure}{doubt}") from None
                time.sleep(pause)
                continue
            if status != 200:
                raise error_of(status, _error_in(answer) + doubt)
            return answer

    def close(self) -> None:
        self._pool.close()

    @property
    def _via(self) -> str:
        return f" through the proxy at {self._proxy.host}:{self._proxy.port}" if self._proxy else ""

    def _attempt(
        self, path: str, body: bytes | BinaryIO | None, token: str, seconds: float, is_long: bool
    ) -> tuple[int, bytes]:
        with self._pool.borrow(lambda: _Kept(self._connect(seconds)), _Kept.is_usable, write=False) as kept:
            http, kept.used_at = kept.http, time.time()
            try:
                if not isinstance(body, bytes | None):
                    body.seek(0)
                http.sock.settimeout(LONG_SECONDS if is_long else seconds)
                headers = self._headers | ({"Authorization": f"Bearer {token}"} if token else {})
                http.request("GET" if body is None else "POST", self._prefix + path, body, headers)
                return self._read(http.getresponse())
            except BaseException as error:
                http.close()  # or the next request would get this one's answer
                if isinstance(error, OSError | HTTPException):
                    raise _Passing(_cause(error)) from None
                raise

    def _connect(self, seconds: float) -> HTTPConnection:
        proxy, url = self._proxy, self._url
        host, port = (proxy.host, proxy.port) if proxy else (url.netloc, None)
        if url.scheme == "https":
            http: HTTPConnection = HTTPSConnection(host, port, timeout=seconds, context=tls_context(), blocksize=_BLOCK)
            if proxy:
                http.set_tunnel(url.netloc, headers=proxy.headers)
        else:
            http = HTTPConnection(host, port, timeout=seconds, blocksize=_BLOCK)
        try:
            http.connect()
        except (OSError, HTTPException) as error:
            http.close()
            if isinstance(error, ssl.SSLCertVerificationError):
                raise StoreError(
                    f"cannot trust {self.name}: {error.verify_message.rstrip('.')}; "
                    "for a private CA, set SSL_CERT_FILE or NODE_EXTRA_CA_CERTS to its certificate"
                ) from None
            if type(error) is ssl.SSLError:
                raise StoreError(f"{self.name} does not answer in TLS; its URL may begin with http://") from None
            raise _Unsent(_cause(error)) from None
        return http

    def _read(self, response: HTTPResponse) -> tuple[int, bytes]:
        said = f"{response.status} {response.reason}"
        try:
            self._ahead = datetime.fromisoformat(response.getheader(TIME_HEADER, "")) - datetime.now(UTC)
        except (ValueError, TypeError):
            if response.status in _OUTAGES:  # from a proxy, with nothing behind it
                raise _Passing(said) from None
            if response.status == 404 and response.getheader("Content-Type") == "application/json":
                raise StoreError(f"{self.name} is not a runtab service, or is older than this client") from None
            elsewhere = f" and points to {moved}" if (moved := response.getheader("Location")) else ""
            raise StoreError(f"{self.name} is not a runtab service: it answers {said}{elsewhere}{self._via}") from None
        answer = response.read()
        if response.status in _OUTAGES:
            raise _Unavailable(_error_in(answer))
        return response.status, answer


def _parsed(url: str) -> SplitResult:
    """No message repeats the URL, which may have a password."""
    with suppress(ValueError):
        parts = urlsplit(url.strip().rstrip("/"))
        is_plain = _VISIBLE_ASCII.fullmatch(parts.geturl()) and not set("@?#") & set(url)
        if is_plain and (parts.hostname or "").encode("idna") and parts.port != 0:
            return parts
    raise InvalidInput("the service's URL looks like https://runtab.example.com, and the token goes in RUNTAB_TOKEN")


def _proxy_for(url: str) -> _Proxy | None:
    """No message repeats the proxy's URL, which may have a password."""
    if (given := proxy_for(url)) is None:
        return None
    with suppress(ValueError):
        proxy = urlsplit(given)
        if proxy.scheme == "http" and _VISIBLE_ASCII.fullmatch(host := proxy.hostname or "") and host.encode("idna"):
            secret = b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
            return _Proxy(host, proxy.port or 80, {"Proxy-Authorization": f"Basic {secret}"} if proxy.username else {})
    raise InvalidInput(
        f"{urlsplit(url).scheme.upper()}_PROXY must look like http://proxy.example.com:3128; "
        "to reach the service without a proxy, add its host to NO_PROXY"
    )


def _error_in(answer: bytes) -> str:
    try:
        return str(json.loads(answer)["error"])
    except (ValueError, KeyError, TypeError):
        return "the service failed; its own output says why"


def _cause(error: OSError | HTTPException) -> str:
    if isinstance(error, OSError):
        return error.strerror or str(error)
    return "its answer was cut short, or is not HTTP"


def _how_to_get_a_token() -> str:
    if os.environ.get("GITHUB_ACTIONS"):
        return "set it, or give the job the permission `id-token: write`"
    return "run `runtab login`, or `runtab token create`"
