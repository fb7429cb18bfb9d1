import sys
from decimal import Decimal
from subprocess import check_output

import pytest

from ledger.calibration.samples import Sample, read_samples
from tests.support.commands import runtab, write
from tests.support.stored import stored_log


def finished(ledger, name, tasks, cost, **start):
    run = ledger.start(name, **start)
    run.plan(tasks, 0)
    run.spend(cost)
    run.progress(tasks)
    run.check("verify")
    return run


def only_sample(ledger, clock):
    (sample,) = read_samples(stored_log(), clock(), None, {})
    return sample


def test_the_printed_settings_paste_and_work(ledger):
    for n in range(1, 36):
        finished(ledger, f"r{n}", n, 20 + 4 * n)
    said, answer = runtab("calibrate").out, runtab("calibrate --json").json
    assert answer["formula"]["cost"] == {"base": "20.01", "per_task": "4.00", "per_criterion": "0.00"}
    assert [trial["stopped"] for trial in answer["held_out"].values()] == [35, 0]
    write(".runtab/settings.yaml", said[said.index("formula:\n") :])
    finished(ledger, "new", 50, 220)
    assert runtab("status new --json").json["limits"]["cost"] == "220.01"
    assert runtab("calibrate --json").json["held_out"]["today"]["stopped"] == 0


def test_too_few_runs_propose_nothing_and_filters_choose_the_runs(ledger, clock):
    finished(ledger, "old", 3, 5, label={"team": "a"})
    clock.wait(days=5)
    finished(ledger, "new", 3, 5, label={"team": "b"})
    ledger.start("unplanned")
    said, answer = runtab("calibrate").out, runtab("calibrate --json").json
    assert "Too few runs" in said and "formula:" not in said
    assert (answer["formula"], answer["runs"], answer["without_plan"], answer["needed"]) == (None, 2, 1, 30)
    for options, runs in {"--label team=a": 1, "--since 2026-12-04": 1, "--label team=a --since 2026-12-04": 0}.items():
        assert runtab(f"calibrate --json {options}").json["runs"] == runs


def test_the_sample_is_what_was_used_on_first_reaching_verification_of_all_parts(ledger, clock):
    run = finished(ledger, "a", 2, 3)
    run.plan(4, 1, repo="web")
    run.check(count="invocation")
    run.check("verify")
    run.spend(4)
    clock.wait(minutes=9)
    run.progress(4, repo="web")
    run.check("verify", count="invocation")
    run.spend(50)
    run.check()
    run.check("land")
    assert only_sample(ledger, clock) == Sample(((2, 0), (4, 1)), {"cost": 7, "minutes": 9, "invocations": 1})


@pytest.mark.parametrize(
    ("cost", "outcome", "reached"),
    [(5, "landed", True), (5, "abandoned", False), (5, None, False), (15, "done", False)],
)
def test_a_run_closed_without_verification_is_a_lower_bound_unless_it_succeeded(ledger, clock, cost, outcome, reached):
    run = ledger.start("a")
    run.plan(2, 0)
    run.spend(cost)
    run.check()
    run.close(outcome)
    sample = only_sample(ledger, clock)
    assert (sample.used["cost"], sample.reached) == (cost, reached)


def test_an_unknown_cost_is_a_lower_bound_on_cost_alone(ledger, clock):
    run = ledger.start("a")
    run.plan(2, 0)
    run.spend(unknown_cost=True, at_least=4)
    run.check("verify")
    sample = only_sample(ledger, clock)
    assert (sample.used["cost"], sample.is_exact("cost"), sample.is_exact("minutes")) == (Decimal(4), False, True)


@pytest.mark.parametrize("options", ["--cover 0.9", "--cover 100", "--cover nan", "--label team", "--since soon"])
def test_bad_options_are_refused(options):
    assert runtab(f"calibrate {options}", status=2).err.startswith("runtab: ")


def test_listing_the_commands_does_not_load_numpy():
    code = "import sys, ledger.cli.calibrate; print('numpy' in sys.modules)"
    assert check_output([sys.executable, "-c", code], text=True).strip() == "False"
