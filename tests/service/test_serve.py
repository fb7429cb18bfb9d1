"""`runtab serve` as a process: starting, TLS, proxies, its log and stopping."""

import os
import pty
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from ipaddress import ip_address
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.commands import runtab, spawn, write
from tests.support.service import served


def certificate(name, encryption=None):
    """Writes NAME.crt and NAME.key, self-signed for 127.0.0.1."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    signed = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    write(f"{name}.crt", signed.public_bytes(pem.Encoding.PEM))
    write(f"{name}.key", key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, encryption or pem.NoEncryption()))


def test_a_terminal_gets_a_link_that_signs_in_once(project):
    ours, theirs = pty.openpty()
    with (
        subprocess.Popen(["runtab", "serve", "--port", "0"], stdout=theirs, stderr=theirs) as process,
        open(ours) as terminal,
    ):
        os.close(theirs)
        try:
            link = next(found[0] for line in terminal if (found := re.search(r"http://127.0.0.1:\d+/\S+", line)))
            with urlopen(link) as page:
                assert "rt_" in page.headers["Set-Cookie"]
            with pytest.raises(HTTPError, match="403"):
                urlopen(link)
        finally:
            process.terminate()
        later = []
        with suppress(OSError):  # how a terminal ends
            later.extend(terminal)
    assert "/welcome 403" in "".join(later)
    assert link.partition("=")[2] not in "".join(later)
    assert (project / ".runtab/ledger.db").exists()
    assert [token["role"] for token in runtab("token list --json").json["tokens"]] == ["admin"]


def test_a_log_gets_no_link_and_no_secret(service):
    secret = service.token("ci", "runner")
    service.command(secret, "start", run="r")
    service.command(secret + "x", "status", run="r")
    service.command(secret, secret)
    for path in f"/{secret}", f"/healthz?token={secret}", f"/static/{secret}", f"/welcome?code={secret}":
        service.request(path)
    service.request("/signin", body=f"token={secret}", headers={"Content-Type": "application/x-www-form-urlencoded"})
    service.stop()
    log = service.output.read_text()
    assert "runtab token create" in log
    assert "127.0.0.1 ci POST /v1/commands 200" in log
    assert "127.0.0.1 - POST /v1/commands 401" in log
    assert "code=" not in log
    assert secret.partition(".")[2][:12] not in log


def test_the_stores_password_is_not_logged(postgres_store):
    with served(postgres_store.replace("postgres@", "postgres:hunter2@")) as service:
        assert service.request("/healthz").json == {"ok": True}
    assert "hunter2" not in service.output.read_text()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_it_once_the_request_in_progress_is_answered(service, number):
    body, connection = b'{"op": "start", "run": "r"}', HTTPConnection("127.0.0.1", service.port)
    headers = {"Authorization": f"Bearer {service.token('ci', 'runner')}", "Expect": "100-continue"}
    connection.request("POST", "/v1/commands", headers=headers | {"Content-Length": len(body)})
    assert connection.sock.recv(1000).startswith(b"HTTP/1.1 100")
    service.process.send_signal(number)
    with suppress(ConnectionError):
        while True:
            service.request("/healthz")
    connection.send(body)
    assert connection.getresponse().status == 200
    assert service.process.wait(60) == 0
    assert "Traceback" not in service.output.read_text()
    assert runtab("status r --json --store", service.store).json["state"] == "open"


def test_https(sqlite_store, monkeypatch):
    certificate("ours")
    with served(sqlite_store, "--tls-cert", "ours.crt", "--tls-key", "ours.key") as service:
        assert service.url.startswith("https://")
        monkeypatch.setenv("RUNTAB_TOKEN", service.token("ci", "runner"))
        assert "certificate" in runtab("start r --store", service.url, status=1).err
        monkeypatch.setenv("SSL_CERT_FILE", "ours.crt")
        runtab("start r --store", service.url)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--tls-key a.key", "--tls-key needs --tls-cert"),
        ("--tls-cert absent.crt", "does not exist"),
        ("--tls-cert a.crt", "its private key too, unless --tls-key"),
        ("--tls-cert a.key --tls-key a.crt", "a.key must hold a certificate"),
        ("--tls-cert a.crt --tls-key b.key", "the key in b.key does not belong to a.crt"),
        ("--tls-cert locked.crt --tls-key locked.key", "has a passphrase"),
        ("--trust-proxy everyone", "does not appear to be an IPv4 or IPv6 network"),
        ("--host a..b", "is not an address"),
        ("--store http://127.0.0.1:1", "is itself a service"),
    ],
)
def test_a_bad_option_is_named(options, said, project):
    certificate("a"), certificate("b"), certificate("locked", pem.BestAvailableEncryption(b"passphrase"))
    assert said in runtab(f"serve --port 0 {options}", status=2).err
    assert not (project / ".runtab").exists()


@pytest.mark.parametrize("name", ["settings.yaml", "policy.yaml"])
def test_it_does_not_start_on_a_faulty_file(name):
    write(f".runtab/{name}", "nonsense: 1\n")
    assert f"{name}:1:" in runtab("serve --port 0", status=2).err


def test_a_busy_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}: the port is in use" in spawn(f"serve --port {port}", status=1).err


@pytest.mark.parametrize(
    ("options", "believed"), [("", False), ("--trust-proxy 10.0.0.0/8", False), ("--trust-proxy 127.0.0.1", True)]
)
def test_forwarded_headers_count_only_from_a_trusted_proxy(sqlite_store, monkeypatch, options, believed):
    monkeypatch.setenv("FORWARDED_ALLOW_IPS", "*")  # uvicorn's own setting
    headers = {"X-Forwarded-For": "192.0.2.7", "X-Forwarded-Proto": "https"}
    with served(sqlite_store, *options.split()) as service:
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        signed_in = service.request("/signin", body=f"token={service.token('ann', 'admin')}", headers=headers | form)
    assert ("Secure" in signed_in.headers["Set-Cookie"]) == believed
    assert ("192.0.2.7" in service.output.read_text()) == believed


OTHER_COMMANDS = """
import sys
from ledger.cli.root import runtab
for line in "--help", "start r", "check r", "token create t --role admin", "report", "replay", "exec r -- true":
    assert not runtab(line.split(), standalone_mode=False), line
import ledger.cli.serve, ledger.client.remote, ledger.runners.hook.main
print(*sys.modules, file=sys.stderr)
"""


def test_no_other_command_imports_the_servers_libraries():
    ran = subprocess.run([sys.executable, "-c", OTHER_COMMANDS], capture_output=True, text=True)
    loaded = set(ran.stderr.split())
    assert "ledger.cli.serve" in loaded, ran.stderr
    libraries = {"starlette", "uvicorn", "prometheus_client", "apprise", "python_multipart", "aiohttp", "anyio", "h11"}
    assert loaded & libraries == set()
