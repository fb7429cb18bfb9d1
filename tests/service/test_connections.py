"""Each agent keeps its connection to the service."""

import resource
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from ledger import Ledger
from ledger.client import connection
from ledger.client.client import Client
from ledger.runners.hook.session import handle
from tests.runners.test_hook import event
from tests.support.service import served
from tests.support.transcripts import answer, session


@pytest.fixture
def connects(monkeypatch):
    made, connect = [], HTTPConnection.connect
    monkeypatch.setattr(HTTPConnection, "connect", lambda http: (made.append(http), connect(http)))
    return made


def test_a_resident_hook_connects_once_and_again_after_a_long_pause(service, connects, monkeypatch):
    remote = Client(service.url, token=service.token("ci", "runner"))
    session(answer("a", dollars=1))
    monkeypatch.setattr(connection, "IDLE_SECONDS", 3600)
    for name in ("PreToolUse", "PostToolBatch") * 2:
        assert handle(event(name), None, 100, client_for=lambda run: remote) == {}
    assert len(connects) == 1
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0)
    assert handle(event("PreToolUse"), None, 100, client_for=lambda run: remote) == {}
    assert len(connects) == 2


def test_only_a_check_that_uses_something_is_sent_under_a_key(service):
    with Ledger(service.url, token=service.token("ci", "runner")) as ledger:
        run = ledger.start("r", cost=5)
        for options in {}, {"count": "step"}, {"hold": True, "estimate_cost": 1}, {"lease_seconds": 60}:
            assert run.check(**options)
    _, *checks = Client(service.store).log.lines("r")
    assert [bool(line.record.data.command.key) for line in checks] == [False, True, True, True]


def test_more_agents_than_the_server_may_open_files_are_all_served(project):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 120))

    with served("ledger.db", preexec_fn=few_files) as service, ExitStack() as stack:
        agents = [stack.enter_context(closing(HTTPConnection("127.0.0.1", service.port))) for _ in range(150)]
        for agent in agents:
            agent.request("GET", "/healthz")
            assert agent.getresponse().read() == b'{"ok":true}'
        assert 40 < sum(agent.sock is not None for agent in agents) <= 60
