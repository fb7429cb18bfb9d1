"""The service is reached through a company's proxy, and its certificate is from the company's CA."""

import socket
import subprocess
import threading
from base64 import b64encode
from contextlib import contextmanager, suppress
from itertools import takewhile
from socketserver import StreamRequestHandler

import pytest

from tests.support.commands import runtab
from tests.support.mock_server import MockServer
from tests.support.service import served

HOST = "runtab.test"  # only the proxy knows where this is


class _Forwarding(StreamRequestHandler):
    """Whatever host is asked for, it leads to the test's own service."""

    rbufsize = 0

    def handle(self):
        head = b"".join(takewhile(bytes.strip, self.rfile))
        self.server.heads.append(head.decode())
        with socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream:
            if head.startswith(b"CONNECT"):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                upstream.sendall(head.replace(f"http://{HOST}".encode(), b"", 1) + b"Connection: close\r\n\r\n")
            threading.Thread(target=_pump, args=(self.connection, upstream), daemon=True).start()
            _pump(upstream, self.connection)


def _pump(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


@contextmanager
def company_proxy(service):
    with MockServer(_Forwarding) as server:
        server.upstream, server.heads = service.port, []
        yield f"127.0.0.1:{server.server_address[1]}", server.heads


@pytest.fixture(autouse=True)
def no_settings_of_this_machine(monkeypatch):
    for name in "http_proxy", "https_proxy", "no_proxy", "node_extra_ca_certs":
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def test_https_goes_through_a_tunnel_that_never_sees_the_token(project, monkeypatch):
    certify = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    for options in (
        "-subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        f"-subj /CN=runtab -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:{HOST}",
    ):
        subprocess.run(f"{certify} {options}".split(), check=True, capture_output=True)
    tls = "--tls-cert", "cert.pem", "--tls-key", "key.pem"
    with served(str(project / "served.db"), *tls) as service, company_proxy(service) as (address, heads):
        monkeypatch.setenv("RUNTAB_TOKEN", token := service.token("ci", "runner"))
        monkeypatch.setenv("HTTPS_PROXY", f"http://ana:p%40ss@{address}")
        assert "NODE_EXTRA_CA_CERTS" in runtab(f"start r --store https://{HOST}", status=1).err
        monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(project / "ca.pem"))
        assert runtab(f"start r --json --store https://{HOST}").json["seq"] == 1
        assert "mismatch" in runtab("status r --store https://other.test", status=1).err
    assert heads[0].startswith(f"CONNECT {HOST}:443 ") and b64encode(b"ana:p@ss").decode() in heads[0]
    assert token not in "".join(heads)


def test_plain_http_goes_through_the_proxy_but_never_to_loopback(service, act_as, monkeypatch):
    act_as("runner")
    with company_proxy(service) as (address, heads):
        monkeypatch.setenv("HTTP_PROXY", address)
        runtab("start r")
        runtab(f"status r --store http://localhost:{service.port}")
        assert heads == []
        assert runtab(f"spend r --cost 1 --json --store http://{HOST}").json["seq"] == 2
    assert heads[0].startswith(f"POST http://{HOST}/v2/submit ") and f"Host: {HOST}\r\n" in heads[0]


def test_no_proxy_goes_straight_to_the_service(service, act_as, monkeypatch):
    act_as("runner")
    look_up = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest: look_up("127.0.0.1", *rest))
    with company_proxy(service) as (address, heads):
        monkeypatch.setenv("HTTP_PROXY", address)
        monkeypatch.setenv("NO_PROXY", "example.com,.test")
        assert runtab(f"start r --json --store http://{HOST}:{service.port}").json["seq"] == 1
    assert heads == []


def test_a_proxy_that_fails_is_named_without_its_password(service, act_as, monkeypatch):
    act_as("runner")
    with company_proxy(service) as (address, _):
        monkeypatch.setenv("RUNTAB_TIMEOUT", "0.1")
    for scheme, status, said in ("http", 1, f"through the proxy at {address}"), ("socks5", 2, "HTTPS_PROXY must"):
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://ana:secret@{address}")
        error = runtab(f"start r --store https://{HOST}", status=status).err
        assert said in error and "secret" not in error
