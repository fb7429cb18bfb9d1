"""Real calls to many hosts, replayed through the gateway. `scripts/traffic` makes the docs' table of the same."""

from decimal import Decimal

import pytest

from tests.support.needs import shared
from tests.support.traffic import replay

ROUNDING = Decimal("1e-9")


@pytest.mark.slow
def test_real_calls_pass_unchanged_and_nearly_all_have_a_known_cost_that_is_not_low():
    calls = replay(shared("traffic/exchanges.jsonl.xz"))

    def where(is_wrong):
        return [(call.exchange.source, call.status, call.known, call.why) for call in filter(is_wrong, calls)]

    assert where(lambda call: call.was_sent and not call.is_unchanged) == []
    assert where(lambda call: call.was_sent and call.sent != call.exchange.request.encode()) == []
    assert where(lambda call: call.spends and sum(spend.at_least for spend in call.spends) > call.held) == []
    assert where(lambda call: call.was_sent and call.exchange.is_paid and not call.spends) == []
    assert where(lambda call: call.exchange.status >= 400 and call.spends) == []
    assert where(lambda call: is_below(call, call.exchange.stated)) == []
    assert where(lambda call: call.exchange.stated is None and is_below(call, call.exchange.by_library(call.at))) == []
    priced = [call for call in calls if call.exchange.has_a_price]
    assert len(priced) > 1300
    assert sum(call.known is not None for call in priced) >= 0.95 * len(priced)


def is_below(call, cost):
    return None not in (call.known, cost) and call.known < cost - ROUNDING
