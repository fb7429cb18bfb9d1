import pytest

from ledger.audit.replay import replay, stored_histories
from tests.support.stored import stored_log

REASON = {"reason": "a test"}


class Caps:
    """The cap commands, on the ledger's clock and with a reason filled in."""

    def __init__(self, ledger):
        self._ledger = ledger

    def set(self, name, cost, per="day", **options):
        return self._ledger.cap_set(name, cost=cost, per=per, **REASON | options)

    def extend(self, name, cost, **options):
        return self._ledger.cap_extend(name, cost=cost, **REASON | options)

    def remove(self, name, **options):
        return self._ledger.cap_remove(name, **REASON | options)

    def __getitem__(self, name):
        (only,) = self._ledger.cap_list(name).caps
        return only

    def by_value(self, name):
        return {each.value: each.at_least for each in self._ledger.cap_list(name).caps}


@pytest.fixture
def caps(ledger):
    return Caps(ledger)


@pytest.fixture
def proven(ledger):
    """Whatever the test did, replay must prove every balance in it from the spends."""
    yield
    log = stored_log()
    audit = replay(stored_histories(log, log.heads()))
    assert (audit.findings, audit.stated) == ([], 0)
