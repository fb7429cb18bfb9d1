"""Each baseline rule, fired through the public API."""

import pytest

from tests.support.transcripts import answer, session


def verdicts(decision):
    return decision.rules, decision.decision, decision.would_decision


def test_001_blocks_at_a_limit(ledger):
    run = ledger.start("r", cost=1)
    run.spend(1)
    assert verdicts(run.check()) == (["AG-BUD-001"], "BLOCK", "BLOCK")


@pytest.mark.parametrize("limit", ["cost", "minutes", "invocations", "reruns", "steps", "tokens"])
def test_002_would_ask_at_80_percent_of_any_limit(ledger, clock, limit):
    run = ledger.start("r", **{limit: 1000})
    for amount, expected in [(799, ([], "ALLOW", "ALLOW")), (1, (["AG-BUD-002"], "ALLOW", "REQUIRE_APPROVAL"))]:
        clock.wait(minutes=amount) if limit == "minutes" else run.spend(**{limit: amount})
        assert verdicts(run.check()) == expected


def test_003_blocks_an_estimate_that_overruns(ledger):
    run = ledger.start("r", cost=1)
    assert run.check(estimate_cost=1).allowed
    assert verdicts(run.check(estimate_cost="1.001")) == (["AG-BUD-003"], "BLOCK", "BLOCK")


def test_003_gives_no_hold_what_an_unknown_cost_has_certainly_taken(ledger):
    run = ledger.start("r", cost=1)
    run.spend(unknown_cost=True, at_least="0.40")
    assert verdicts(run.check(estimate_cost="0.61", hold=True)) == (["AG-BUD-003"], "BLOCK", "BLOCK")
    assert run.check(estimate_cost="0.60", hold=True).allowed


def test_004_would_ask_about_an_unknown_estimate(ledger):
    assert verdicts(ledger.start("r").check(estimate_unknown=True)) == (["AG-BUD-004"], "ALLOW", "REQUIRE_APPROVAL")


def test_005_would_block_a_floor_at_the_limit_and_006_does_when_nobody_is_watching(ledger):
    run = ledger.start("r", cost=1)
    run.read(session(answer("a", dollars=1), "{cut"))
    assert verdicts(run.check()) == (["AG-BUD-005"], "ALLOW", "BLOCK")
    assert verdicts(run.check(runner="cron")) == (["AG-BUD-005", "AG-BUD-006"], "BLOCK", "BLOCK")
