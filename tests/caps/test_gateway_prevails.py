"""Nothing that a client reports moves or lowers what the gateway saw."""

import pytest

from tests.support.transcripts import HAIKU, answer, cost_state, grow, session

pytestmark = pytest.mark.usefixtures("proven")
LAST_MONTH, JUST_NOW = "2026-11-01T12:00:00Z", "2026-12-01T22:00:01Z"


def begin(run):
    return run.check(runner="gateway", hold=True, estimate_cost=3, bounded=True).hold


def settle(run, hold, **usage):
    usage = usage or {"input_tokens": 2_000_000}
    return run.spend(model=HAIKU, call_id="msg_1", session="s", hold=hold, **usage)


def test_a_call_counts_on_the_day_that_it_was_made(ledger, caps, clock):
    caps.set("day", 100)
    caps.set("month", 100, "month")
    clock.wait(minutes=119)
    run = ledger.start("r")
    hold = begin(run)
    clock.wait(minutes=2)
    run.read(session(answer("msg_1", dollars=1, at="2026-12-02T00:00:30Z")))
    settle(run, hold)
    assert (caps["day"].at_least, caps["month"].at_least) == (0, 2)


def test_a_transcript_that_shows_the_call_as_it_streams_does_not_double_it(ledger, caps):
    caps.set("c", 100)
    run = ledger.start("r")
    hold = begin(run)
    run.read(session(answer("msg_1", dollars=1, at=JUST_NOW)))
    settle(run, hold)
    run.read(grow(answer("msg_1", dollars=1, at=JUST_NOW), cost_state(2)))
    assert caps["c"].at_least == run.status().used.cost == 2


def dated_last_month(ledger, run):
    run.read(session(answer("msg_1", dollars=2, at=LAST_MONTH)))


def grown_last_month(ledger, run):
    run.read(session(answer("msg_1", input_tokens=60, at=JUST_NOW)))
    run.read(session(answer("msg_1", input_tokens=60, output_tokens=399_988, at=LAST_MONTH), path="t/other.jsonl"))


def dated_before_midnight(ledger, run):
    run.read(session(answer("msg_1", dollars=2, at="2026-12-01T21:58:00Z")))


def counted_by_an_uncapped_tree(ledger, run):
    path = session(answer("msg_1", dollars=2, at=JUST_NOW))
    ledger.start("other").read(path)
    run.read(path)


def paid_for_by_an_old_total(ledger, run):
    run.spend(5, total_of="s", at=LAST_MONTH)
    run.read(session(answer("msg_1", dollars=2, at=JUST_NOW)))


def stated_last_month(ledger, run):
    run.spend(2, call_id="msg_1", at=LAST_MONTH)


@pytest.mark.parametrize(
    "report",
    [
        *(dated_last_month, grown_last_month, dated_before_midnight),
        *(counted_by_an_uncapped_tree, paid_for_by_an_old_total, stated_last_month),
    ],
)
def test_no_report_takes_a_call_out_of_todays_cap(ledger, caps, report):
    caps.set("c", 100, timezone="Europe/Athens", label={"team": "a"})  # where it is midnight now
    run = ledger.start("r", label={"team": "a"})
    hold = begin(run)
    report(ledger, run)
    settle(run, hold)
    assert caps["c"].at_least >= 2


def test_an_early_count_in_a_transcript_does_not_undo_the_streams_correction(ledger):
    run = ledger.start("r")
    settle(run, begin(run), input_tokens=0, cache_read_tokens=1_000_000)
    run.read(session(answer("msg_1", dollars=1, at=JUST_NOW)))
    before = run.status().seq
    run.check()
    assert (float(run.status().used.cost), run.status().seq) == (0.1, before + 1)
