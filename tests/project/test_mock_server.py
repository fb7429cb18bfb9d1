"""No mock writes to the standard error that a test reads, and none hides a fault of its own."""

import socket
import struct
import threading

import pytest

from tests.support.mock_server import MockHandler, MockServer


class _Inverse(MockHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.wfile.write(b"%d" % (1 / int(self.body())))


@pytest.fixture
def errors(monkeypatch):
    raised = []
    monkeypatch.setattr(threading, "excepthook", lambda error: raised.append(error.exc_type))
    return raised


def post(server, body):
    client = socket.create_connection(server.server_address)
    client.sendall(b"POST / HTTP/1.1\r\nContent-Length: 1\r\n\r\n" + body)
    return client


def test_clients_that_leave_or_stay_cause_no_output_and_leave_no_thread(errors, capsys):
    before = set(threading.enumerate())
    with MockServer(_Inverse) as server:
        post(server, b"").close()
        with post(server, b"1") as resetting:
            assert resetting.recv(1) == b"1"
            resetting.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        staying = post(server, b"1")
        assert staying.recv(1) == b"1"
    with staying:
        assert staying.recv(1) == b""
    assert (errors, capsys.readouterr().err, set(threading.enumerate()) - before) == ([], "", set())


def test_a_fault_in_a_mock_is_raised(errors):
    with MockServer(_Inverse) as server, post(server, b"0") as client:
        assert client.recv(1) == b""
    assert errors == [ZeroDivisionError]
