"""The one place where runtab asks the network for prices."""

import time
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, HTTPSHandler, ProxyHandler, Request, build_opener

from ledger.common.errors import InvalidInput, RuntabError
from ledger.pricing.kept import LARGEST
from ledger.system.network import is_loopback, proxy_for, tls_context

SECONDS = 60


def default_url() -> str:
    from genai_prices.update_prices import DEFAULT_UPDATE_URL

    return DEFAULT_UPDATE_URL


def shown(url: str) -> str:
    """Without its query, which may have a secret."""
    return url.partition("?")[0]


def download(url: str) -> bytes:
    if not _is_safe(url):
        raise InvalidInput(
            "--url should look like https://example.com/prices.json, with no password; http is only for localhost"
        )
    proxies = {urlsplit(url).scheme: proxy} if (proxy := proxy_for(url)) else {}
    opener = build_opener(ProxyHandler(proxies), HTTPSHandler(context=tls_context()), _SafeRedirects)
    body, deadline = bytearray(), time.monotonic() + SECONDS
    try:
        with opener.open(Request(url, headers={"User-Agent": "runtab"}), timeout=SECONDS / 2) as answer:
            while chunk := answer.read1(1 << 16):
                body += chunk
                if len(body) > LARGEST:
                    raise OSError(f"it is larger than the limit of {LARGEST >> 20} MiB")
                if time.monotonic() > deadline:
                    raise OSError(f"it took more than {SECONDS} seconds")
    except (OSError, HTTPException, ValueError) as error:
        why = (
            f"it answered {error.code} {error.reason}"
            if isinstance(error, HTTPError)
            else getattr(error, "reason", error)
        )
        raise RuntabError(f"cannot fetch {shown(url)}: {why}. The prices are as they were.") from None
    return bytes(body)


def _is_safe(url: str) -> bool:
    """Over plain HTTP, anyone on the way could set the prices."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    is_private = parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))
    return is_private and bool(parts.hostname) and "@" not in parts.netloc


class _SafeRedirects(HTTPRedirectHandler):
    def redirect_request(self, request: Request, *arguments: Any) -> Request | None:
        if urlsplit(url := arguments[-1]).scheme not in ("https", request.type) or not _is_safe(url):
            raise OSError("it redirects to an address that is not https")
        return super().redirect_request(request, *arguments)
