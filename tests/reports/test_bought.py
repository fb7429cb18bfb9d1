"""What the money bought, and what went on cache misses."""

from decimal import Decimal

import pytest

from ledger.cli import reports
from ledger.client.client import Client
from tests.support.commands import runtab, write
from tests.support.transcripts import HAIKU, answer, grow, session, subagent

MILLION = 1_000_000
A_MISS = "0.115"  # 100,000 tokens of Haiku written at $1.25 a million, and not read at $0.10


@pytest.fixture(autouse=True)
def on_the_clock(clock, monkeypatch):
    monkeypatch.setattr(reports, "open_client", lambda: Client(clock=clock))


def bought(words="--since 2026-01-01"):
    return {row["name"]: row for row in runtab(f"report --json --timezone UTC {words}").json["bought"]}


def ends(cost):
    return cost["at_least"], cost["at_most"]


@pytest.fixture
def fleet(ledger, clock):
    a = ledger.start("a", label={"team": "pay"}, plan=write("a.md", "- [x] Old\n- [ ] One\n- [ ] Two\n"), cost=99)
    a.spend(10)
    clock.wait(days=1)
    for tick in "x x":  # a task that is ticked twice is finished once
        write("a.md", f"- [x] Old\n- [x] One\n- [{tick}] Two\n")
        a.check()
    a.spend(2)
    a.close("landed")
    b = ledger.start("b", cost=99)
    b.plan(tasks=5)
    b.spend(18)
    b.progress(done=1)
    b.close("abandoned")
    c = ledger.start("c", cost=99)
    c.plan(tasks=5)
    c.spend(10)
    c.attest("review", result="fail")
    c.pause(outcome="failed")
    return a, b, c


def test_the_cost_of_a_task_and_of_a_landed_run_and_the_share_that_bought_neither(fleet):
    figures = {name: (row["count"], row["cost"]["cost"]) for name, row in bought().items()}
    assert figures == {
        "finished_task": (3, "10.00"),
        "landed_run": (1, "12.00"),
        "abandoned": (1, "18.00"),
        "failed_review": (1, "10.00"),
    }
    assert [bought()[name]["share"]["percent"] for name in ("abandoned", "failed_review")] == [45, 25]


def test_filters_and_dates_are_obeyed_and_a_landed_run_is_counted_whole(fleet):
    figures = bought("--since 2026-01-01 --label team=pay")
    assert {name: row["cost"]["cost"] for name, row in figures.items()} == {
        "finished_task": "6.00",
        "landed_run": "12.00",
    }
    assert bought("--since 2026-12-02")["landed_run"]["cost"]["cost"] == "12.00"
    assert not bought("--since 2026-12-01 --until 2026-12-01")
    assert list(bought("a")) == ["finished_task"]


def test_an_unknown_cost_makes_a_figure_a_range_or_unknown(fleet):
    a, b, _ = fleet
    a.spend(unknown_cost=True, at_most=6)
    figures = bought()
    assert ends(figures["finished_task"]["cost"]) == ("10.00", "12.00")
    assert ends(figures["abandoned"]["share"]) == (39, 45)
    b.spend(unknown_cost=True)
    figures = bought()
    assert ends(figures["finished_task"]["cost"]) == ("10.00", None)
    assert ends(figures["abandoned"]["share"]) == (39, 100)
    assert ends(figures["failed_review"]["share"]) == (0, 25)


def call(number, read=0, written=0, **more):
    counts = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return answer(f"msg_{number}", at=f"2026-12-01T21:{number:02}:00.000Z", **counts, **more)


FIRST = call(1, written=100_000)


@pytest.mark.parametrize(
    ("later", "lost"),
    [
        ([call(2, written=110_000)], A_MISS),
        ([call(2, read=60_000, written=50_000)], "0.046"),
        ([call(2, input_tokens=110_000)], "0.09"),
        ([call(2, written=110_000, cache_creation={"ephemeral_1h_input_tokens": 110_000})], "0.19"),
        ([call(2, read=100_000, written=900_000)], None),
        ([call(2, read=99_000, written=9_000)], None),
        ([call(2, written=30_000), call(3, read=30_000, written=90_000)], None),
        ([call(2, written=110_000, model="claude-sonnet-4-6"), call(3, written=120_000)], None),
    ],
    ids=["whole", "part", "uncached", "an hour", "hit", "nearly a hit", "compaction", "another model"],
)
def test_cost_and_report_agree_on_a_miss(ledger, later, lost):
    run, path = ledger.start("job"), session(FIRST)
    subagent("a", call(9, written=MILLION))
    run.read(path)
    run.read(grow(*later))
    misses, row = runtab("cost --json", path).json["cache_misses"], bought().get("cache_misses")
    assert (misses["calls"], misses["cost"]) == ((1, lost) if lost else (0, "0.00"))
    assert (row and row["cost"]["cost"]) == lost
    assert ("Lost to cache misses" in runtab("cost", path).out) == bool(lost)


def test_a_miss_that_two_trees_have_read_counts_once(ledger):
    path = session(FIRST, call(2, written=110_000))
    for name in "ab":
        ledger.start(name).read(path)
    assert bought()["cache_misses"]["cost"]["cost"] == A_MISS


def test_a_miss_is_unknown_without_a_price_and_follows_a_new_one(ledger):
    path = session(call(1, written=MILLION, model="own"), call(2, written=MILLION, model="own"))
    ledger.start("job").read(path)
    assert not runtab("cost --json", path).json["cache_misses"]["known"]
    assert not bought()["cache_misses"]["cost"]["known"]
    for rate in 30, 3:
        write(".runtab/settings.yaml", f"prices:\n  own: {{input: 1, output: 1, cache_read: 1, cache_write: {rate}}}\n")
        runtab("reprice --model own --reason agreed")
        assert Decimal(bought()["cache_misses"]["cost"]["cost"]) == rate - 1


def test_spends_are_one_conversation_only_within_a_session_and_a_subagent(ledger):
    run = ledger.start("job")
    callers = [{}, {}, {"session": "s"}, {"session": "t"}, {"session": "s", "subagent": "a"}, {"session": "s"}]
    for number, caller in enumerate(callers):
        run.spend(call_id=f"msg_{number}", model=HAIKU, cache_write_tokens=100_000, **caller)
    assert bought()["cache_misses"]["cost"]["cost"] == A_MISS
