import pytest

from ledger.audit.replay import replay, stored_histories
from ledger.rules.budget.commands import parse
from ledger.rules.caps.commands import ExtendCap, RemoveCap, SetCap


class Caps:
    """The cap commands, on the ledger's clock and with a reason filled in."""

    def __init__(self, client):
        self._client = client

    def set(self, name, cost, per="day", **options):
        return self._send(SetCap, name=name, cost=cost, per=per, **options)

    def extend(self, name, cost, **options):
        return self._send(ExtendCap, name=name, cost=cost, **options)

    def remove(self, name, **options):
        return self._send(RemoveCap, name=name, **options)

    def __getitem__(self, name):
        (only,) = self._client.caps(name).caps
        return only

    def by_value(self, name):
        return {each.value: each.at_least for each in self._client.caps(name).caps}

    def _send(self, kind, **options):
        return self._client.execute(parse(kind, {"reason": "a test"} | options))


@pytest.fixture
def caps(ledger):
    return Caps(ledger._client)


@pytest.fixture
def proven(ledger):
    """Whatever the test did, replay must prove every balance in it from the spends."""
    yield
    log = ledger._client.log
    audit = replay(stored_histories(log, log.heads()))
    assert (audit.findings, audit.stated) == ([], 0)
