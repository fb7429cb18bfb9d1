"""A call is in flight through the service while its store is put back to an older backup."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from tests.gateway.test_service import MESSAGE, under_way
from tests.support.commands import runtab
from tests.support.gateway import gateway_before
from tests.support.restoring import back_up
from tests.support.team import Team, admin_of


@pytest.mark.parametrize("run_is_lost", [False, True])
def test_new_calls_are_refused_and_the_one_in_flight_is_counted(sqlite_store, providers, run_is_lost):
    with gateway_before(providers, sqlite_store) as service, ThreadPoolExecutor() as pool:
        admin = admin_of(service)
        runtab("cap set all --cost 100 --per month --reason budget")
        runtab("start other")
        restore = back_up(sqlite_store)
        team = Team(admin)
        restore = restore if run_is_lost else back_up(sqlite_store)
        finish = under_way(pool, providers, team.agent)
        restore()
        refused = service.call(team.agent.secret, MESSAGE)
        runtab("lost --cost 0 --reason restored")
        admin.do("check", run="other" if run_is_lost else team.run, hold=True, estimate_cost=1)
        assert finish().status == 200
    assert refused.status == 503 and b"runtab lost" in refused.body and len(providers.requests) == 1
    (cap,) = runtab("cap list --json").json["caps"]
    assert (Decimal(cap["at_least"]), Decimal(cap["held"])) == (providers.bill, 1) and providers.bill
    runtab("replay")
