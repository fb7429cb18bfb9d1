"""The way to an upstream from inside a company's network."""

import socket
import ssl
import subprocess
from base64 import b64encode
from contextlib import ExitStack, suppress
from select import select
from types import SimpleNamespace

import pytest

from ledger import Ledger
from ledger.system.network import proxy_for
from tests.support.bare_gateway import bare_gateway
from tests.support.commands import write
from tests.support.gateway import messages
from tests.support.mock_server import MockHandler, MockServer
from tests.support.needs import program
from tests.support.proxy import proxy as reverse_proxy
from tests.support.stored import stored_tree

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


class _Tunnel(MockHandler):
    """Whichever host is asked for, it leads to the server's `port` on loopback."""

    def do_CONNECT(self):
        self.server.asked.append((self.path, self.headers["proxy-authorization"]))
        if self.server.status:  # or else it hangs up
            self.send_response(self.server.status)
            self.end_headers()
        if self.server.status == 200:
            with socket.create_connection(("127.0.0.1", self.server.port)) as upstream, suppress(OSError):
                other = {upstream: self.connection, self.connection: upstream}
                while data := (ready := select(list(other), [], [])[0][0]).recv(2**16):
                    other[ready].sendall(data)

    def do_POST(self):
        self.server.asked.append((self.path, self.headers["proxy-authorization"]))
        self.body()
        self.send_error(407)


def _unchunked(path, body, answer):
    return answer[0], [pair for pair in answer[1] if pair[0] != "transfer-encoding"], answer[2]


@pytest.fixture
def tunnel(providers, sqlite_store, monkeypatch):
    """A proxy, and behind it the mock as `upstream.invalid`, whose certificate is signed by `ca.pem`."""
    certify = f"{program('openssl')} req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    signed = "-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:upstream.invalid"
    for options in (
        "-subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        f"-subj /CN=upstream -keyout key.pem -out cert.pem {signed}",
    ):
        subprocess.run(f"{certify} {options}".split(), check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    with Ledger() as ledger, ExitStack() as stack:
        ledger.start("r", cost=1)
        url = stack.enter_context(reverse_proxy(SimpleNamespace(port=providers.server_port), _unchunked, tls=tls))
        server = stack.enter_context(MockServer(_Tunnel))
        server.port, server.status, server.asked = int(url.rpartition(":")[2]), 200, []
        for name in ("HTTPS_PROXY", "HTTP_PROXY"):
            monkeypatch.setenv(name, f"http://me:dummy@127.0.0.1:{server.server_port}")
        yield server


def call_through(providers, url="https://upstream.invalid"):
    """The answer's status and text. Whatever happened, the cost is known."""
    with bare_gateway(url) as gateway:
        response = gateway.ask(messages()).getresponse()
        text, tree = response.read().decode(), stored_tree("r")
        assert (tree.at_least, tree.cost_is_known(gateway.client.now()), len(tree.holds)) == (providers.bill, True, 0)
    return response.status, text


@pytest.mark.parametrize("variable", ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"])
def test_a_call_goes_through_the_proxy_and_trusts_the_companys_ca(tunnel, providers, monkeypatch, variable):
    status, text = call_through(providers)
    assert status == 502 and "NODE_EXTRA_CA_CERTS" in text
    monkeypatch.setenv(variable, "ca.pem")
    monkeypatch.setenv("NETRC", str(write("netrc", "default login someone password dummy-too")))
    assert call_through(providers)[0] == 200
    assert tunnel.asked[-1] == ("upstream.invalid:443", f"Basic {b64encode(b'me:dummy').decode()}")
    (seen,) = providers.calls
    assert not {"authorization", "proxy-authorization"} & {name.lower() for name in seen.headers}


@pytest.mark.parametrize("refusal", [403, 407, 502, 504, None])
def test_a_proxy_that_refuses_to_connect_costs_nothing(tunnel, providers, refusal):
    tunnel.status = refusal
    status, text = call_through(providers)
    assert status == 502 and str(refusal or "could not be reached") in text and "dummy" not in text


def test_plain_http_goes_through_the_proxy_unless_it_is_for_loopback(tunnel, providers):
    assert (call_through(providers, providers.url)[0], tunnel.asked) == (200, [])
    assert call_through(providers, "http://upstream.invalid")[0] == 407
    assert [path for path, _ in tunnel.asked] == ["http://upstream.invalid/v1/messages"]


def test_a_proxy_of_another_kind_is_named_as_the_fault(tunnel, providers, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"socks5://127.0.0.1:{tunnel.server_port}")
    status, text = call_through(providers)
    assert (status, tunnel.asked) == (502, []) and "HTTPS_PROXY" in text
