"""HTTP to the service, on the standard library's client: the hook pays for every import."""

import json
import os
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from ipaddress import ip_address
from typing import BinaryIO
from urllib.parse import urlencode, urlsplit

from ledger.common.errors import InvalidInput, StoreError, Unauthorized
from ledger.engine.wire import TIME_HEADER, error_of

_WORTH_RETRYING = 502, 503, 504


class Connection:
    """Threads and forks may share one. Each gets a socket of its own."""

    def __init__(self, url: str, token: str | None, timeout: float, headers: dict[str, str]) -> None:
        try:
            self._url = urlsplit(url.rstrip("/"))
            self._host, self._port = self._url.hostname or "", self._url.port
        except ValueError:
            raise InvalidInput("the service's URL is not valid; it looks like https://runtab.example.com") from None
        if not self._host or self._url.username or self._url.query:
            raise InvalidInput("the service's URL looks like https://runtab.example.com; put the token in RUNTAB_TOKEN")
        self.name, self._timeout, self._local = self._url.geturl(), timeout, threading.local()
        self._token = (token or "").strip()
        self._headers = headers | {"Authorization": f"Bearer {self._token}"}
        self._ahead: timedelta | None = None
        if self._token and self._url.scheme == "http" and not _is_loopback(self._host):
            print(f"runtab: warning: the token goes to {self._host} unencrypted; use https://", file=sys.stderr)

    def now(self) -> datetime:
        """By the service's clock."""
        if self._ahead is None:
            self.send("GET", "/healthz")
        return datetime.now(UTC) + (self._ahead or timedelta())

    def get(self, path: str, **query: object) -> bytes:
        return self.send("GET", f"{path}?{urlencode({k: v for k, v in query.items() if v is not None})}")

    def send(self, method: str, path: str, body: bytes | BinaryIO | None = None, *, repeatable: bool = True) -> bytes:
        """Tries until the timeout. One that is not `repeatable` is tried again only if it cannot have arrived."""
        if not (self._token and self._token.isascii() and self._token.isprintable()):
            raise Unauthorized(f"{self.name} needs a token in RUNTAB_TOKEN; `runtab token create` makes one")
        deadline, pause = time.monotonic() + self._timeout, 0.02
        while True:
            try:
                response, answer = self._exchange(method, path, body, deadline, fresh=not repeatable)
                if response.status == 200 and response.getheader(TIME_HEADER):
                    return answer
                cause, may_retry = _cause(response, answer), repeatable and response.status in _WORTH_RETRYING
                if not may_retry and response.getheader(TIME_HEADER):
                    raise error_of(response.status, cause)
            except (OSError, HTTPException) as error:
                self.close()
                cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
                may_retry = isinstance(error, ConnectionRefusedError) or (repeatable and not _is_lasting(error))
            if not may_retry or time.monotonic() + pause > deadline:
                raise StoreError(f"cannot use {self.name}: {cause}")
            time.sleep(pause)
            pause = min(2 * pause, 0.5)

    def close(self) -> None:
        if socket := vars(self._local).pop(str(os.getpid()), None):
            socket.close()

    def _exchange(
        self, method: str, path: str, body: bytes | BinaryIO | None, deadline: float, *, fresh: bool
    ) -> tuple[HTTPResponse, bytes]:
        if fresh:  # a kept socket may have been closed from the other end
            self.close()
        kind = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
        sockets, pid = vars(self._local), str(os.getpid())
        socket = sockets[pid] = sockets.get(pid) or kind(self._host, self._port)
        socket.timeout = max(deadline - time.monotonic(), 0.1) if isinstance(body, bytes | None) else None
        if socket.sock:
            socket.sock.settimeout(socket.timeout)
        socket.request(method, self._url.path + path, body, self._headers)
        response = socket.getresponse()
        answer = response.read()
        if theirs := response.getheader(TIME_HEADER):
            self._ahead = datetime.fromisoformat(theirs) - datetime.now(UTC)
        return response, answer


def _cause(response: HTTPResponse, answer: bytes) -> str:
    try:
        return str(json.loads(answer)["error"])
    except (ValueError, KeyError, TypeError):
        return f"it answered {response.status} {response.reason}, and not as a runtab service does"


def _is_lasting(error: Exception) -> bool:
    return isinstance(error, ValueError)  # as a certificate that does not verify is


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
