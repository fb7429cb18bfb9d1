"""What of a request goes upstream, and what of an answer's headers comes back."""

import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote_plus

import aiohttp
from starlette.datastructures import Headers
from yarl import URL

from ledger.config.upstreams import Upstream, address
from ledger.gateway.encodings import readable
from ledger.gateway.errors import GatewayError
from ledger.gateway.signing import signature
from ledger.gateway.waiting import Timing
from ledger.providers.account import Account, NoCredentials
from ledger.providers.registry import APIS
from ledger.system.network import proxy_for, tls_context

TOKEN_HEADER = "x-runtab-token"  # for a client whose own sign-in takes the place of a key
REMAINING_HEADER, SHORTENED_HEADER = "x-runtab-remaining", "x-runtab-shortened"
_KEY_HEADERS = sorted({api.key_header for api in APIS.values()} - {"authorization"}, reverse=True)
_CREDENTIALS = *_KEY_HEADERS, "authorization"  # that one last, since a proxy may have set it
_KEY_PARAMETERS = [name for api in APIS.values() for name in api.key_parameters]
_ONE_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
_NOT_SENT = _ONE_HOP | {"host", "content-length", "expect", "cookie", "forwarded", "x-real-ip"}
_OURS = "x-runtab-"
_REROUTING = "proxy-", "x-forwarded-", "x-http-method", "x-method-", "x-original-", "x-rewrite-"
# The rest speak for the upstream's host, and the client would take them for ours.
_NOT_RETURNED = _ONE_HOP | {"date", "set-cookie", "alt-svc", "strict-transport-security", "proxy-authenticate"}
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_PLAIN_PATH = re.compile(r"(/[\w:@~+=,-][\w:@~+=,.-]*)+", re.ASCII)
# In seconds, and then a count. macOS has its own name for the first.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 30, "TCP_KEEPCNT": 6}


class NeverSent(aiohttp.ClientError):
    """No connection was made, to the upstream or through a proxy, so the call cost nothing. Its cause says why."""


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
        try:
            connection = await super().connect(*arguments, **options)
        except Exception as error:
            raise NeverSent from error
        if connection.transport and (own := connection.transport.get_extra_info("socket")):
            _keep_alive(own)
        return connection


def _keep_alive(own: socket.socket) -> None:
    """Routers forget a connection that is silent for minutes. It also finds out when the upstream is gone."""
    with suppress(OSError):
        own.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                own.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


class Outgoing(NamedTuple):
    method: str
    url: URL
    headers: list[tuple[str, str]]
    secrets: list[str]  # that it is sent with
    signer: Account | None
    proxy: URL | None
    body: bytes = b""

    def with_plain(self, body: bytes) -> "Outgoing":
        return self._replace(headers=[pair for pair in self.headers if pair[0] != "content-encoding"], body=body)

    def for_plain_answer(self) -> "Outgoing":
        others = [pair for pair in self.headers if pair[0] != "accept-encoding"]
        return self._replace(headers=[*others, ("accept-encoding", "identity")])

    async def send(self, session: aiohttp.ClientSession) -> aiohttp.ClientResponse:
        headers = self.headers
        if self.signer:
            try:
                signed = await signature(self.signer, self.method, str(self.url), self.body)
            except NoCredentials as error:
                raise NeverSent from error
            headers = [*headers, *signed.headers.items()]
            self.secrets.extend([signed.secret] if signed.secret else [])
        return await session.request(
            self.method, self.url, headers=headers, data=self.body or None, allow_redirects=False, proxy=self.proxy
        )


def new_session(timing: Timing) -> aiohttp.ClientSession:
    """It keeps no cookie, and leaves bodies as they are. With `trust_env`, it would send passwords from `.netrc`."""
    return aiohttp.ClientSession(
        # A call on a connection that the upstream is just closing would be an unknown cost. Many close after 5 s.
        connector=_Connector(limit=0, keepalive_timeout=4, ssl=tls_context()),
        timeout=aiohttp.ClientTimeout(connect=timing.connect, sock_read=timing.silence),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
        auto_decompress=False,
    )


def is_plain(path: str) -> bool:
    """So that the upstream cannot take it for another route than the gateway did."""
    return bool(_PLAIN_PATH.fullmatch(path))


def token_in(headers: Headers, query: str) -> str:
    given = [headers.get(name, "") for name in (TOKEN_HEADER, *_CREDENTIALS)]
    given += (value for name, value in parse_qsl(query) if name in _KEY_PARAMETERS)
    return re.sub(r"(?i)^bearer +", "", next(filter(None, given), ""))


def outgoing(upstream: Upstream, method: str, path: str, query: str, headers: Headers) -> Outgoing:
    token = token_in(headers, query)
    account = upstream.account
    signer = account if account and upstream.signs and not account.takes_key(path) else None
    key, refused = None if signer else upstream.key, (_OURS, *_REROUTING, *(account.own_headers if account else ()))
    signs_in = not (key or signer) and upstream.passes_sign_in and TOKEN_HEADER in headers
    dropped = _NOT_SENT | _named_in(headers.getlist("connection")) | set(() if signs_in else _CREDENTIALS)
    sent = [
        (name, readable(value) if name == "accept-encoding" else _as_text(value))
        for name, value in headers.items()
        if name not in dropped and not name.startswith(refused) and not _has(token, value)
    ]
    if key:
        sent.append(upstream.key_header())
    for name, value in sent:  # found only while sending, it would be an unknown cost
        if _CONTROL.search(value):
            raise GatewayError(400, f"the {name} header for the upstream has a line break or another control character")
    kept = [
        pair
        for pair in query.split("&")
        if not account or account.takes_query
        if unquote_plus(pair.partition("=")[0]) not in _KEY_PARAMETERS and not _has(token, unquote_plus(pair))
    ]
    url = account.address(path) if account else address(upstream.api, str(URL(upstream.url)), path)
    whole = URL(url + (f"?{'&'.join(kept)}" if any(kept) else ""), encoded=True)
    return Outgoing(method, whole, sent, [key] if key else [], signer, _proxy(url))


def returned_headers(response: aiohttp.ClientResponse) -> list[tuple[bytes, bytes]]:
    dropped = _NOT_RETURNED | _named_in(response.headers.getall("connection", ()))
    dropped |= {REMAINING_HEADER, SHORTENED_HEADER}
    return [
        (name.lower(), value) for name, value in response.raw_headers if name.decode("latin-1").lower() not in dropped
    ]


def _proxy(url: str) -> URL | None:
    if (given := proxy_for(url)) is None:
        return None
    with suppress(ValueError):
        if (proxy := URL(given)).scheme in ("http", "https") and proxy.host:
            return proxy
    raise GatewayError(502, "the gateway's HTTPS_PROXY or HTTP_PROXY must be an http:// or https:// URL")


def _as_text(value: str) -> str:
    """Starlette reads a header as Latin-1, and aiohttp writes it as UTF-8."""
    return value.encode("latin-1").decode(errors="replace")


def _has(token: str, text: str) -> bool:
    return bool(token) and token in text


def _named_in(connection: Iterable[str]) -> set[str]:
    return {name.strip().lower() for value in connection for name in value.split(",")}
