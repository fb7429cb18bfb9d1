"""Reports through the service: the same as on its store, with no event fetched and no work for others' trees."""

import re
import time
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from ledger.client.client import Client
from ledger.rules.budget.commands import Check, Close, Spend, Start
from ledger.system.zone import zone_name
from projections.narrowing import narrow_to
from projections.projector import Projector
from projections.queries.query import Query
from projections.questions import ListRuns, WriteReport
from projections.reports.formats import FORMATS
from tests.support.bills import console
from tests.support.commands import runtab
from tests.support.proxy import proxy

_NOW = re.compile(r"as of [\d-]+ [\d:]+|[\d-]+T[\d:.]+Z@")


@pytest.fixture
def zone(monkeypatch):
    def set_to(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield set_to
    monkeypatch.undo()
    time.tzset()


@pytest.fixture
def history(act_as):
    act_as("admin")
    runtab("cap set team --cost 100 --per month --reason budget --timezone", f"Etc/GMT{datetime.now(UTC).hour - 12:+d}")
    runtab("start r --label team=core")
    runtab("start kid --parent r")
    runtab("spend kid --cost 2 --model claude-haiku-4-5 --at 2026-03-02T23:30:00Z")
    runtab("spend r --unknown-cost --at-most 1 --why lost --at 2026-03-02T10:00:00Z")
    runtab("close r")
    console((2, "Claude Haiku 4.5", "2.50"))


def test_they_are_the_same_as_on_the_store_and_fetch_no_events(service, history, zone, monkeypatch):
    zone("Asia/Tokyo")  # the service is in another
    reports = "", "r", "kid --by day", "--month 2026-03", "--by cap", "--label team=cor"
    lines = [f"report {what} --format {form}" for what in reports for form in FORMATS]
    lines += ["runs", "runs --json", "reconcile bill.csv", "reconcile bill.csv --json"]
    paths = set()
    with proxy(service, lambda path, body, answer: paths.add(path.partition("&")[0]) or answer) as url:
        for line in lines:
            remote, local = (runtab(line, "--store", store) for store in (url, service.store))
            assert (_NOW.sub("", remote.out), remote.err) == (_NOW.sub("", local.out), local.err), line
        runtab("report --output remote/ --store", url)
    runtab("report --output local/ --store", service.store)
    remote, local = ({p.name: _NOW.sub("", p.read_text()) for p in Path(f).iterdir()} for f in ("remote", "local"))
    assert remote == local and len(remote) == 2
    assert {path for path in paths if "/log/" in path} == {f"/v2/log/stream?name=run%3A{run}" for run in ("r", "kid")}
    assert not list(Path.home().rglob("stores/*/projections.db"))


@pytest.mark.parametrize("name", ["Asia/Kolkata", ":Europe/Paris", "JST-9", "XYZ-3", "CET-1CEST,M3.5.0,M10.5.0/3", ""])
def test_days_are_this_machines_however_its_zone_is_given(zone, name):
    zone(name)
    for month in 1, 7:
        at = datetime(datetime.now(UTC).year - 1, month, 15, tzinfo=UTC)
        assert at.astimezone(ZoneInfo(zone_name())).utcoffset() == at.astimezone().utcoffset()


def test_a_zone_with_no_name_asks_for_one(history, zone):
    zone("XYZ-3:07")
    assert "set TZ to a name" in runtab("report", status=2).err
    runtab("report --timezone UTC")


def test_it_waits_for_a_service_that_is_still_reading_its_ledger(service, history, monkeypatch):
    monkeypatch.setattr("projections.questions.ASK_AGAIN_SECONDS", 0)
    shares = [0.5, 0.21, 0.2]

    def building(path, body, answer):
        return (*answer[:2], b'{"building":%f}' % shares.pop()) if shares and path == "/v2/report" else answer

    with proxy(service, building) as url:
        ran = runtab("runs --store", url)
    assert "kid" in ran.out and re.findall(r"waiting for the service.*?(\d+%)", ran.err) == ["20%", "50%"]


@pytest.mark.parametrize(
    "question",
    [ListRuns(), WriteReport(root="mine"), WriteReport(), WriteReport(Query(since="7d", by=["model"]))],
    ids=["runs", "run", "fleet", "week"],
)
def test_the_work_for_a_few_trees_does_not_grow_with_the_others(question):
    def add(*names):
        for kind in Start, Check, partial(Spend, cost=1), Close:
            client.submit([kind(run=name) for name in names])

    def steps(db):
        taken = []
        db.conn.set_progress_handler(lambda: taken.append(1), 1)
        narrow_to(db, ["mine"])
        assert "mine" in question.answer(db, client).text
        return len(taken)

    with closing(Client()) as client:
        add("mine", "a", "z")
        few = Projector(client.log).read(steps)
        add(*(f"other-{number}" for number in range(100)))
        assert Projector(client.log).read(steps) - few < 100
