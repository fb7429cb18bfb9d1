"""A cap for each hour, as people and other programs meet it."""

from datetime import UTC, date, datetime
from decimal import Decimal

from ledger.rules.caps.accounts import Account
from ledger.rules.caps.cap import Cap
from ledger.rules.caps.events import CapsCarried
from tests.support.commands import runtab


def test_the_hour_at_midnight_is_not_read_back_as_a_day():
    starts = {"hour": datetime(2026, 12, 1, tzinfo=UTC), "day": date(2026, 12, 1)}
    accounts = {per: Account(Cap(Decimal(5), per), {start: {}}) for per, start in starts.items()}
    assert CapsCarried.model_validate_json(CapsCarried(accounts=accounts).model_dump_json()).accounts == accounts


def test_a_statement_has_the_hours_in_which_something_happened(ledger, clock):
    ledger.cap_set("burst", cost=5, per="hour", timezone="Asia/Kolkata", reason="runaways")
    run = ledger.start("r")
    for hours, cost in (2, 3), (5, 4):
        clock.wait(hours=hours)
        run.spend(cost)
    ledger.cap_remove("burst", reason="enough")
    report = runtab("report --by cap --month 2026-12 --json").json
    assert [row["period"] for row in report["cap_periods"]] == [
        f"2026-12-02T{hour}:00+05:30" for hour in ("03", "05", "10")
    ]


def test_the_command_line_speaks_of_hours():
    runtab("start r")
    runtab("spend r --cost 6")
    assert ":00+00:00: $6.00 of $5.00" in runtab("cap set burst --cost 5 --per hour --reason r --dry-run").out
    assert "set to $5.00 an hour" in runtab("cap set burst --cost 5 --per hour --reason r").out
    assert ":00 (UTC)" in runtab("cap list").out
