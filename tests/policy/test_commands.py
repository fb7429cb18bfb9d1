"""Policy files in a ledger: putting them in force, explaining them, and trying them on history."""

from pathlib import Path

import pytest

from tests.support.commands import runtab, write

HALF = """
rules:
  - rule_id: HALF
    message: half the money is gone
    verdict: BLOCK
    when: {field: derived.budget.money_pct_used, gte: 50}
"""
DEAD = HALF.replace("50", "100")


def test_lint_names_the_file_and_the_line():
    assert runtab("policy lint", write("p.yaml", DEAD), status=1).out.startswith("p.yaml:6: dead rule")
    assert runtab("policy lint", write("p.yaml", HALF)).out == "p.yaml: no problems; 8 rules with the baseline\n"


def test_a_policy_that_fails_lint_is_refused_at_start_and_at_apply():
    runtab("start r")
    write(".runtab/policy.yaml", DEAD)
    for command in ("start other", "policy apply r"):
        assert "policy.yaml:6: dead rule" in runtab(command, status=2).err
    assert runtab("replay --json").json["events"] == 1


def test_a_policy_past_the_size_limit_is_refused():
    assert "larger than the limit of 64 KiB" in runtab("policy lint", write("p.yaml", "#" * 65537), status=2).err


def test_editing_the_file_changes_no_run_until_it_is_applied_and_replay_needs_no_file():
    runtab("start r --cost 10")
    runtab("spend r --cost 6")
    write(".runtab/policy.yaml", HALF)
    runtab("check r")
    runtab("policy apply r")
    Path(".runtab/policy.yaml").unlink()
    assert runtab("check r --explain", status=3).out.splitlines()[:3] == [
        "BLOCK: half the money is gone",
        "  HALF BLOCK: half the money is gone",
        "    derived.budget.money_pct_used = 60",
    ]
    runtab("replay")


def test_approval_has_its_own_exit_status_and_the_command_that_gives_it():
    runtab("start r --cost 10 --policy", write("p.yaml", HALF.replace("BLOCK", "REQUIRE_APPROVAL")))
    runtab("spend r --cost 6")
    runtab(runtab("check r", status=4).out.split("  runtab ")[1])
    runtab("check r")


@pytest.fixture
def history(ledger):
    for name, spends in {"thrifty": [1, 1], "lavish": [4, 2, 3, 0.5], "murky": [5, None]}.items():
        run = ledger.start(name, cost=10)
        for cost in spends:
            run.spend(cost, unknown_cost=cost is None)
            run.check()


def test_a_backtest_shows_what_a_rule_would_have_stopped_and_writes_nothing(history):
    before = runtab("replay --json").json
    result = runtab("policy backtest --json", write("p.yaml", HALF)).json
    assert result["checks"] == 8
    assert {"rule_id": "HALF", "verdict": "BLOCK", "mode": "enforce", "hits": 5, "runs": 2} in result["rules"]
    stops = [(stop["run"], stop["seq"], stop["rules"], stop["spent_after"]) for stop in result["runs"]]
    assert stops == [("lavish", 5, ["HALF"], "3.50"), ("murky", 3, ["HALF"], None)]
    assert "unknown (at least $0.00)" in runtab("policy backtest p.yaml murky").out
    assert "would have stopped no check" in runtab("policy backtest p.yaml thrifty").out
    assert runtab("replay --json").json == before


def test_hits_counts_the_rules_that_were_in_force(history):
    hits = {rule["rule_id"]: (rule["hits"], rule["runs"]) for rule in runtab("policy hits --json").json["rules"]}
    assert hits == {"AG-BUD-002": (2, 1), **{f"AG-BUD-00{n}": (0, 0) for n in range(3, 9)}}
