"""Across trees, one call counts once, and two calls count twice."""

import pytest

from tests.support.commands import runtab
from tests.support.transcripts import answer, cost_state, grow, session


def balance():
    runtab("replay")
    return runtab("cap list --json").json["caps"][0]["at_least"]


@pytest.mark.parametrize(
    ("call_id", "in_all"),
    [
        *((own, "30.00") for own in ("1", "step-1", "Nightly-Build-Step-Number", "9f" * 20, "chatcmpl-7")),
        *(
            (given, "10.00")
            for given in ("msg_01XFDUDY", "resp_67ccd2be", "chatcmpl-B9MBs8Cj", "mJ7vaIqPG8T0nsEPk5Hq4Ac")
        ),
    ],
)
def test_only_a_providers_id_names_one_call_across_trees(call_id, in_all):
    runtab("cap set c --cost 100 --per month --reason test")
    for run in "abc":
        runtab("start", run)
        runtab("spend --cost 10 --call-id", call_id, run)
    assert balance() == in_all


@pytest.mark.parametrize("cap_first", [True, False])
@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_call_that_two_ledgers_read_counts_once_after_an_import(order, cap_first):
    now = "2999-01-01T00:00:00Z"  # a time in the future counts as now
    path = session(answer("msg_1", dollars=5, at=now))
    for run in "ab":
        runtab(f"start {run} --store {run}.db")
        runtab(f"read {run} --store {run}.db --transcript", path)
        runtab(f"export {run} --store {run}.db --output {run}.jsonl")
        grow(answer("msg_1", dollars=5, output_tokens=200_000, at=now), answer("msg_2", dollars=2, at=now))
    steps = [f"import {run}.jsonl" for run in order]
    steps.insert(0 if cap_first else 2, "cap set c --cost 100 --per month --reason test")
    for step in steps:
        runtab(step)
    assert balance() == "8.00"
    runtab("check a")
    assert balance() == "8.00"


def test_a_total_that_twice_runs_ahead_of_its_calls_counts_twice():
    now = "2999-01-01T00:00:00Z"
    runtab("start r")
    runtab("read r --transcript", session(cost_state(1)))
    runtab("read r --transcript", grow(answer("msg_1", dollars=1, at=now), cost_state(1)))
    runtab("read r --transcript", grow(cost_state(2)))
    runtab("cap set c --cost 100 --per month --reason test")
    assert balance() == "2.00"
