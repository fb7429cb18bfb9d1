import csv
import io
import shlex

import pytest
from markdown_it import MarkdownIt

from tests.support.commands import runtab
from tests.support.histories import every_event_type, fleet


def costs(*words):
    return [row[:2] for row in csv.reader(io.StringIO(runtab("report --format csv", *words).out))][1:]


def test_the_morning_report_says_who_needs_what(ledger, clock):
    fleet(ledger, clock, 10)
    report = runtab("report --json").json
    named = {key: [row["run"] for row in report[key]] for key in ("stopped", "graces", "silent", "unknown_costs")}
    assert named == {
        "stopped": ["spec-101"],
        "graces": ["spec-102"],
        "silent": ["spec-103"],
        "unknown_costs": ["spec-104"],
    }
    assert report["stopped"][0]["why"] == "budget exhausted: cost"
    spent = [float(row["cost"]["at_least"]) for row in report["top_spenders"]]
    assert len(spent) == len(report["plans"]) == 10 and spent == sorted(spent, reverse=True)
    assert float(report["summary"]["cost"]["at_least"]) == pytest.approx(sum(spent))

    runtab("", *shlex.split(report["waiting"][0]["to_go_on"][0])[1:])
    assert runtab("report --json").json["waiting"] == []


@pytest.mark.parametrize(
    ("by", "rows"),
    [
        ("run", [["night", "unknown (at least $21.75)"], ["night/api", "13.5005"]]),
        ("unit", [["work", "25.5005"], ["plan", "9.50"], ["(none)", "0.25"], ["review", "unknown (at least $0.00)"]]),
        ("model", [["(none)", "unknown (at least $25.25)"], ["claude-haiku-4-5", "10.0005"], ["mystery", "0.00"]]),
        *[(by, [[name, "unknown (at least $35.2505)"]]) for by, name in [("repo", "app"), ("spec", "128")]],
        ("label:team", [["core", "unknown (at least $35.2505)"]]),
    ],
)
def test_cost_by(ledger, clock, by, rows):
    every_event_type(ledger, clock)
    assert costs("--by", by) == costs("night", "--by", by) == rows


def test_days_windows_and_labels(ledger, clock):
    core, web = ledger.start("a", label={"team": "core"}), ledger.start("b", label={"team": "web"})
    core.spend(1)  # 22:00 UTC on 1 December
    clock.wait(minutes=90)
    web.spend(2)
    clock.wait(hours=1)
    core.spend(4)
    assert costs("--timezone", "UTC") == [["2026-12-01", "3.00"], ["2026-12-02", "4.00"]]
    assert costs("--timezone", "Europe/Paris") == [["2026-12-01", "1.00"], ["2026-12-02", "6.00"]]
    assert costs("--timezone", "UTC", "--until", "2026-12-01") == [["2026-12-01", "3.00"]]
    assert costs("--by", "run", "--since", "2026-12-01T23:00Z") == [["a", "4.00"], ["b", "2.00"]]
    assert costs("--by", "run", "--label", "team=core") == [["a", "5.00"]]


def test_a_hold_that_expired_in_silence_makes_the_total_unknown(ledger):
    ledger.start("r").check(estimate_cost=1, hold=True)  # on the tests' clock, which is long ago
    assert costs("r") == [["r", "unknown (at least $0.00)"]]


@pytest.mark.parametrize("scope", [[], ["r"]])
@pytest.mark.parametrize("form", ["text", "markdown", "html", "csv", "json"])
def test_a_total_that_includes_an_unknown_never_looks_like_a_plain_number(ledger, form, scope):
    run = ledger.start("r")
    run.plan(1)
    run.spend("7.77")
    run.spend(unknown_cost=True)
    text = runtab("report --format", form, *scope).out
    floors = text.count('"cost": null, "at_least": "7.77"' if form == "json" else "unknown (at least $7.77)")
    assert text.replace(",false,7.77", "").count("7.77") == floors > 0


HOSTILE = "=cmd|' /C calc'!A0 <img src=x> [link](x) **bold** `code` @ada"


def test_names_stay_text_in_markdown_and_csv(ledger):
    for name in (HOSTILE, HOSTILE.removesuffix(" @ada")):
        run = ledger.start(name, cost=1, spec=name)
        run.spend(2, unit=name)
        run.check()
        run.raise_limits(cost=2, reason=name + "\n# heading", by=name)
        assert costs("--by", "unit", "--", name) == [[f"'{name}", "2.00"]]
        tokens = MarkdownIt("js-default", {"html": True}).parse(runtab("report --format markdown --", name).out)
        inline = [child for token in tokens for child in token.children or ()]
        assert {child.type for child in inline} == {"text", "code_inline"}
        assert name in [child.content for child in inline]
        assert "h1" not in {token.tag for token in tokens}


def test_a_run_that_stopped_before_the_period_is_not_forgotten(ledger, clock):
    fleet(ledger, clock, 2)
    said = runtab("report --since 2026-12-05").out
    assert "Budget exhausted" in said and "Nothing waits" not in said
