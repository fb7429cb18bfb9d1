"""A call that was read in two ledgers, and then imported, counts once."""

from itertools import permutations
from pathlib import Path

from tests.support.commands import runtab
from tests.support.raw import sql
from tests.support.transcripts import answer, session


def test_it_counts_once_whatever_the_order_of_import(sqlite_store, monkeypatch):
    early, whole = answer("msg_1", dollars=4), answer("msg_1", dollars=4, output_tokens=200_000)
    for run, lines in {"a": [early], "b": [whole], "c": [whole, answer("msg_2", dollars=1)]}.items():
        monkeypatch.setenv("RUNTAB_STORE", str(Path(f"{run}.db").absolute()))
        runtab(f"start {run}")
        runtab(f"read {run} --transcript", session(*lines))
        runtab(f"spend {run} --cost 10 --call-id 1")
        runtab(f"export {run} --output {run}.jsonl")
    digests = set()
    for order in permutations("abc"):
        monkeypatch.setenv("RUNTAB_STORE", str(Path("".join(order) + ".db").absolute()))
        for run in order:
            runtab(f"import {run}.jsonl")
            report = runtab("report --json --by run").json
        assert report["summary"]["cost"]["cost"] == "36.00"
        assert {row["run"]: row["cost"]["cost"] for row in report["by_run"]} == {
            "a": "14.00",
            "b": "11.00",
            "c": "11.00",
        }
        rebuilt = runtab("rebuild --json").json
        assert sql(rebuilt["path"], "SELECT total(at_least_usd) FROM cost_by_model") == [(36,)]
        digests.add(rebuilt["digest"])
    assert len(digests) == 1
    own = runtab("report c --json").json["summary"]
    assert (own["cost"]["cost"], own["counted_elsewhere"]) == ("16.00", "5.00")
