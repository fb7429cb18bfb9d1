"""The way to an upstream from inside a company's network."""

import pytest

from ledger.system.network import proxy_for

PROXY = "http://proxy.example:3128"


@pytest.fixture(autouse=True)
def _no_proxy_of_this_machine(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize(
    ("url", "no_proxy", "proxy"),
    [
        ("https://api.example.com", "", PROXY),
        ("http://api.example.com", "", None),
        *((f"https://{host}:8", "", None) for host in ("localhost", "127.0.0.2", "[::1]")),
        *(("https://api.example.com", entry, None) for entry in ("*", "a, Example.com", ".example.com:443")),
        *(("https://api.example.com", entry, PROXY) for entry in ("ample.com", "example.com:80", ".")),
        ("https://192.0.2.7", "192.0.2.0/24", None),
        ("https://[2001:db8::1]", "[2001:db8::1]:443", None),
    ],
)
def test_which_proxy_a_url_goes_through(monkeypatch, url, no_proxy, proxy):
    monkeypatch.setenv("HTTPS_PROXY", PROXY.removeprefix("http://"))
    monkeypatch.setenv("no_proxy", no_proxy)
    assert proxy_for(url) == proxy
