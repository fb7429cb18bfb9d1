"""Clients of the gateway that stop reading in the middle of an answer."""

import json
import socket
import sys
from contextlib import ExitStack

import pytest

from ledger import Ledger
from ledger.service.server import BoundedWaits
from tests.support.bare_gateway import TOKEN, bare_gateway
from tests.support.eventually import eventually
from tests.support.gateway import gateway_before, messages
from tests.support.providers import Providers
from tests.support.stored import stored_tree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's sizes of socket buffers")

CLIENTS = 30


def stop_reading(providers, port, key, **twist):
    """A connection that has asked for a long stream, and has taken only its first bytes."""
    providers.next_call(padding=8, **twist)
    client, call = socket.socket(), messages(stream=True)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)  # which keeps the server's own buffer small too
    client.settimeout(120)
    client.connect(("127.0.0.1", port))
    body = json.dumps(call.body)
    head = f"POST {call.path} HTTP/1.1\r\nx-api-key: {key}\r\ncontent-length: {len(body)}\r\n\r\n"
    client.sendall((head + body).encode())
    assert client.recv(12) == b"HTTP/1.1 200"
    return client


def test_clients_that_stop_reading_hold_up_no_call_and_no_shutdown_and_are_charged_in_full(sqlite_store):
    with (
        Providers() as providers,
        gateway_before(providers, sqlite_store) as gateway,
        ExitStack() as clients,
    ):
        run, key = Ledger().start("r", cost=100), gateway.key_for("r")
        for _ in range(CLIENTS):
            clients.enter_context(stop_reading(providers, gateway.port, key, stall_after=9))
        assert gateway.call(key, messages()).status == gateway.request("/healthz").status == 200
        assert len(stored_tree("r").holds) == CLIENTS

        gateway.process.terminate()
        providers.resume_all()
        assert gateway.process.wait(100) == 0  # sooner than a client is dropped otherwise
        assert (run.status().cost.known, run.status().used.cost) == (True, providers.bill)
        assert not stored_tree("r").holds and "Traceback" not in gateway.output.read_text()


def test_a_client_that_stops_reading_does_not_keep_its_connection(sqlite_store, monkeypatch):
    run = Ledger().start("r", cost=1)
    monkeypatch.setattr(BoundedWaits, "patience", 2)
    with (
        Providers() as providers,
        bare_gateway(providers.url, http=BoundedWaits, reader=0.2) as gateway,
        stop_reading(providers, gateway.port, TOKEN + "r"),
    ):
        eventually(lambda: len(gateway.commits) == 2 and not gateway.server.server_state.connections)
        assert (run.status().cost.known, run.status().used.cost) == (True, providers.bill)
