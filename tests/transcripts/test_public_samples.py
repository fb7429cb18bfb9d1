"""Real transcripts, with totals that were worked out independently."""

import json
from decimal import Decimal

import pytest

from tests.support.commands import runtab
from tests.support.needs import SHARED, shared


def cases(index, key=None):
    """With no samples at hand there is one case, which skips."""
    if not (SHARED / "transcripts" / index).exists():
        return [None]
    listed = json.loads((SHARED / "transcripts" / index).read_text())
    return [pytest.param(case, id=name) for name, case in (listed[key] if key else listed).items()]


@pytest.mark.parametrize("case", cases("expected.json"))
def test_a_public_session(case):
    entry = shared("transcripts") / case["entry"]
    floor = Decimal(case.get("cost_with_parent_results_usd", case["observed_cost_usd"]))
    for _ in ("cold", "cached"):
        got = runtab("cost --json", entry).json
        assert (got["known"], Decimal(got["at_least"])) == (case["complete"], floor)
        assert got["cost"] == (got["at_least"] if case["complete"] else None)
    assert got["models"].keys() == case["models"].keys()
    for name, want in case["models"].items():
        output = want["output"] + case.get("output_only_in_parent_results", {}).get(name, 0)
        writes = want["cache_write_5m"] + want["cache_write_1h"]
        counts = [got["models"][name][kind] for kind in ("calls", "input", "output", "cache_read", "cache_write")]
        assert counts == [want["calls"], want["input"], output, want["cache_read"], writes]

    runtab("start r --cost", floor - Decimal("0.01"))
    runtab("read r --transcript", entry)
    runtab("check r", *[] if case["complete"] else ["--runner", "cron"], status=3)
    runtab("replay")


@pytest.mark.parametrize("case", cases("client-2.1.358/expected.json", "samples"))
def test_the_clients_own_total(case):
    folder = shared("transcripts/client-2.1.358")
    total = round(Decimal(case["total_cost_usd"]), 9)
    assert Decimal(runtab("cost --json", folder / case["entry"]).json["cost"]) == total
    runtab("start r")
    for entry in filter(None, [case.get("parent_entry"), case["entry"]]):
        runtab("read r --transcript", folder / entry)
    assert Decimal(runtab("status r --json").json["used"]["cost"]) == total
