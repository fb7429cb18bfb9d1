"""Fetching a document that runtab must be able to trust: over TLS, through the proxy, and within limits."""

import time
from collections.abc import Mapping
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, HTTPSHandler, ProxyHandler, Request, build_opener

from ledger.system.network import is_safe_url, proxy_for, tls_context


class NotFetched(Exception):
    """Its message says why, and has no URL. `body` is the start of a refusal's."""

    def __init__(self, why: object, body: bytes = b"") -> None:
        super().__init__(str(why))
        self.body = body


def fetch(
    url: str, *, most_bytes: int, seconds: float, data: bytes | None = None, headers: Mapping[str, str] = {}
) -> bytes:
    """With `data` it is a POST. `headers` may hold a secret, so they do not follow a redirect."""
    if not is_safe_url(url):
        raise NotFetched("its address is not https")
    proxies = {urlsplit(url).scheme: proxy} if (proxy := proxy_for(url)) else {}
    opener = build_opener(ProxyHandler(proxies), HTTPSHandler(context=tls_context()), _SafeRedirects)
    request = Request(url, data, {"User-Agent": "runtab"})
    for name, value in headers.items():
        request.add_unredirected_header(name, value)
    body, deadline = bytearray(), time.monotonic() + seconds
    try:
        try:
            answer = opener.open(request, timeout=seconds / 2)
        except HTTPError as refusal:
            with refusal:
                raise NotFetched(f"it answered {refusal.code} {refusal.reason}", refusal.read(4096)) from None
        with answer:
            while chunk := answer.read1(1 << 16):
                body += chunk
                if len(body) > most_bytes:
                    raise OSError(f"it is larger than the limit of {most_bytes >> 20} MiB")
                if time.monotonic() > deadline:
                    raise OSError(f"it took more than {seconds} seconds")
    except (OSError, HTTPException, ValueError) as error:
        raise NotFetched(getattr(error, "reason", error)) from None
    return bytes(body)


class _SafeRedirects(HTTPRedirectHandler):
    def redirect_request(self, request: Request, *arguments: Any) -> Request | None:
        if urlsplit(url := arguments[-1]).scheme not in ("https", request.type) or not is_safe_url(url):
            raise OSError("it redirects to an address that is not https")
        return super().redirect_request(request, *arguments)
