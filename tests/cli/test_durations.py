"""Every option that takes a duration reads it the same way."""

from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest

from ledger import Ledger
from ledger.common.durations import back_off
from tests.support.commands import runtab

NINETY_MINUTES = ["90m", "1h30m", "1.5h", "1H 30m", "5400s"]


@pytest.mark.parametrize("duration", NINETY_MINUTES)
def test_each_option_takes_each_spelling(duration):
    now = datetime.now(UTC)
    for run, minutes_ago, cost in ("before", 100, 1), ("after", 80, 2):
        Ledger(clock=lambda ago=minutes_ago: now - timedelta(minutes=ago)).start(run).spend(cost)
    assert runtab("report --json --since", duration).json["summary"]["cost"]["at_least"] == "2.00"
    expires = runtab("token create t --role auditor --json --expires", duration).json["expires"]
    assert (datetime.fromisoformat(expires) - now + timedelta(seconds=1)) // timedelta(minutes=10) == 9
    runtab("check after --wait", duration)


@pytest.mark.parametrize("bad", ["h", "1h30", "1y", "1e3s", "1..5h", "9" * 400 + "d"], ids=lambda text: text[:9])
@pytest.mark.parametrize("command", ["report --since", "token create t --role auditor --expires", "check r --wait"])
def test_each_option_refuses_what_is_no_duration(command, bad):
    runtab("start r")
    runtab(command, bad, status=2)


def test_a_token_lasts_some_time():
    runtab("token create t --role auditor --expires 0s", status=2)


def test_pauses_double_up_to_the_longest():
    assert list(islice(back_off(1, 5), 5)) == [1, 2, 4, 5, 5]
