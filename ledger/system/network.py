"""The way out of a company's network: which proxy a URL goes through, and which certificates are trusted."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

if TYPE_CHECKING:
    import ssl


def proxy_for(url: str) -> str | None:
    """The proxy's URL, which may have a password in it. What goes to this machine never leaves it."""
    target = urlsplit(url)
    proxy, host = _variable(f"{target.scheme}_proxy"), (target.hostname or "").removesuffix(".")
    if not proxy or is_loopback(host):
        return None
    port = target.port or (443 if target.scheme == "https" else 80)
    if any(_covers(entry, host, port) for entry in _variable("no_proxy").lower().replace(",", " ").split()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def tls_context() -> "ssl.SSLContext":
    """It trusts what OpenSSL does, which reads SSL_CERT_FILE, and what Claude Code is told to trust besides."""
    import ssl  # only now: the hook reads the settings, which check URLs

    context = ssl.create_default_context()
    if extra := os.environ.get("NODE_EXTRA_CA_CERTS"):
        with suppress(OSError):  # Node too goes on without a file that it cannot read
            context.load_verify_locations(extra)
    return context


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def is_safe_url(url: str) -> bool:
    """Nobody on the way can read or change what is sent there, and it has no password."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    is_private = parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))
    return is_private and bool(parts.hostname) and "@" not in parts.netloc


def _variable(name: str) -> str:
    """As in curl, lower case comes first."""
    return (os.environ.get(name) or os.environ.get(name.upper()) or "").strip()


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry of NO_PROXY is `*`, an address, a network, or a domain with all under it. It may name a port."""
    name = entry.removesuffix(f":{port}") if entry.count(":") == 1 or "]" in entry else entry
    try:
        return ip_address(host) in ip_network(name.strip("[]"), strict=False)
    except ValueError:
        return name == "*" or f".{host}".endswith(f".{name.lstrip('*.')}")
