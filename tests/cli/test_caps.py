import inspect
import subprocess
import warnings
from datetime import UTC, datetime
from decimal import Decimal, localcontext

import pytest

from ledger import Blocked, InvalidInput, Ledger
from ledger.rules.caps.commands import ASK_COMMANDS, CAP_COMMANDS, ListCaps, ShowAllowances
from ledger.views.cap_text import cap_lines
from tests.support.commands import json_lines, runtab, write
from tests.support.docs import block

TEAM = "cap set team --cost 10 --per month --label team=pay --reason budget"


@pytest.mark.parametrize("model", [*CAP_COMMANDS.values(), *ASK_COMMANDS.values(), ListCaps, ShowAllowances])
def test_a_method_takes_exactly_the_options_of_its_command(model):
    assert inspect.signature(getattr(Ledger, model.op)).parameters.keys() - {"self"} == model.model_fields.keys()


def test_the_three_doors_give_one_answer_and_a_run_in_the_environment_is_ignored(monkeypatch):
    monkeypatch.setenv("RUNTAB_RUN", "r")
    for op, options in [
        ("set", {"cost": "10", "per": "month", "timezone": "Europe/Paris", "reason": "why"}),
        ("extend", {"cost": "2", "reason": "why"}),
        ("list", {}),
        ("remove", {"reason": "why"}),
    ]:
        words = [word for name, value in options.items() for word in (f"--{name}", value)]
        by_command = runtab(f"cap {op} c --json --store cli.db", *words).json
        by_line = runtab("append --store append.db", stdin=json_lines({"op": f"cap_{op}", "name": "c"} | options)).json
        by_method = getattr(Ledger("api.db"), f"cap_{op}")("c", **options)
        assert by_command == by_line == by_method.model_dump(mode="json")
        assert [cap["amount"] for cap in by_line["caps"]] == {"set": ["10.00"], "remove": []}.get(op, ["12.00"])
        assert all("from" in cap for cap in by_line["caps"])


def test_set_says_what_it_covers_and_warns_of_a_misspelt_label(store):
    write(".runtab/settings.yaml", block("docs/guide/laptops.md", "labels:").replace("payments", "pay"))
    for run, label in [("a", ""), ("b", ""), ("c", "--label team=web")]:
        runtab(f"start {run} {label}")
        runtab(f"spend {run} --cost 1.50")
    right, wrong = runtab(TEAM), runtab(TEAM.replace("=pay", "=pya"), "--json")
    assert "It covers 2 runs. Spent this month: $3.00." in right.out and not right.err
    assert "covers no run: no run was started with the label team=pya" in wrong.err and wrong.json["runs"] == 0


def test_extend_warns_of_a_misspelt_value():
    runtab("start r --label team=pay")
    runtab("spend r --cost 2")
    runtab("cap set c --cost 10 --per month --each label:team --reason budget")
    assert not runtab("cap extend c --cost 1 --value pay --reason why").err
    assert "Check --value" in runtab("cap extend c --cost 1 --value pya --reason why").err


def test_an_unknown_cost_never_looks_like_a_plain_balance():
    runtab("start r --label team=pay")
    runtab("spend r --cost 2")
    runtab("spend r --unknown-cost")
    assert "Spent this month: unknown (at least $2.00)" in runtab(TEAM).out
    assert "????  ≥20%  unknown (at least $2.00) of $10.00" in runtab("cap list").out
    assert "cap team unknown (at least $2.00) of $10.00" in runtab("status r --line").out


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("set c --cost 1 --per day --timezone Europe/Pari --reason x", 2, "did you mean 'Europe/Paris'?"),
        ("set c --cost 1 --per year --reason x", 2, "'day', 'week' or 'month'"),
        ("set c --cost 0 --per day --reason x", 2, "more than 0"),
        ("set c --cost 1 --per day --each team --reason x", 2, "user, repo or label:NAME"),
        ("set c --cost 1 --per day", 2, "reason is required"),
        ("set '' --cost 1 --per day --reason x", 2, "name: must not be empty"),
        ("extend taem --cost 1 --reason x", 1, "did you mean 'team'?"),
        ("extend team --cost 1 --value ann --reason x", 1, "leave out --value"),
        ("remove taem --reason x", 1, "did you mean 'team'?"),
        ("list taem", 1, "did you mean 'team'?"),
    ],
)
def test_bad_input_gets_a_clear_error_and_changes_nothing(line, status, said):
    runtab(TEAM)
    before = runtab("cap list --json").json
    assert said in runtab(f"cap {line}", status=status).err
    assert runtab("cap list --json").json == before


@pytest.mark.parametrize("look", ["status r", "status r --line", "cap list"])
def test_the_command_that_is_shown_lets_a_stopped_run_go_on(look):
    runtab("cap set 'a team' --cost 10 --per month --each label:team --reason budget")
    runtab('start r --cost 100 --label "team=pay\'s"')
    runtab("spend r --cost 12")
    runtab("check r", status=3)
    shown = runtab(look).out
    assert "$12.00 of $10.00" in shown and shown.count("runtab cap extend") == 1
    runtab("cap extend" + shown.split("runtab cap extend")[1])
    runtab("check r")


@pytest.mark.parametrize(
    ("per", "spent", "ending"),
    [
        ("month", 1412, "$1,412.00 of $2,000.00, resets 1 Jan (Europe/Paris), at this pace used up on 27 Dec"),
        ("month", 1000, "resets 1 Jan (Europe/Paris)"),
        ("month", 0, "resets 1 Jan (Europe/Paris)"),
        ("month", "0.000000001", "resets 1 Jan (Europe/Paris)"),
        ("month", 2000, "resets 1 Jan (Europe/Paris), used up"),
        ("day", 1600, "resets 20 Dec (Europe/Paris), at this pace used up at 15:00"),
    ],
)
def test_the_pace_is_the_periods_average_in_the_caps_own_zone(ledger, clock, per, spent, ending):
    clock.now = datetime(2026, 12, 19, 11, tzinfo=UTC)
    ledger.cap_set("c", cost=2000, per=per, timezone="Europe/Paris", reason="why")
    ledger.start("r").spend(spent)
    assert cap_lines(ledger.cap_list().caps, clock.now)[0].endswith(ending)


def test_holding_warns_once_a_period_and_stops_until_the_next(ledger, clock):
    ledger.cap_set("daily", cost=10, per="day", reason="why")
    for day in (2, 3):
        with warnings.catch_warnings(record=True) as given, localcontext(prec=1):
            warnings.simplefilter("always")
            for number, cost in enumerate(["7.99", "0.01", "1", "1"]):
                with ledger.start(f"r{day}-{number}").holding(cost) as hold:
                    hold.spend(cost)
        until = f"it resets at 2026-12-0{day} 00:00+00:00"
        said = f"runtab: cap daily is 80% used: $8.00 of $10.00, and {until}"
        assert [(str(w.message), w.filename) for w in given if w.category is UserWarning] == [(said, __file__)]
        with pytest.raises(Blocked) as stopped, ledger.start(f"late{day}").holding(1):
            pytest.fail("the block ran")
        assert str(stopped.value) == f"cap daily is used up: $10.00 of $10.00, and {until}"
        clock.wait(days=1)


def test_a_check_waits_for_the_next_period_and_records_nothing_meanwhile(ledger, clock, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: clock.wait(minutes=10))
    ledger.cap_set("daily", cost=10, per="day", reason="why")
    run = ledger.start("r")
    run.spend(10)
    with pytest.raises(InvalidInput, match="expected a duration"):
        run.check(wait="soon")
    too_short = run.check(wait=1800)
    assert too_short.rules == ["CAP-001"]
    with run.holding(1, wait="8h") as hold:
        assert clock.now == datetime(2026, 12, 2, tzinfo=UTC)
        assert (run.status().seq, run.status().used.minutes) == (too_short.seq + 2, 0)
        hold.release()


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_warning_that_is_made_an_error_leaves_nothing_held(ledger):
    ledger.cap_set("daily", cost=10, per="day", reason="why")
    run = ledger.start("r")
    run.spend(9)
    with pytest.raises(UserWarning), run.holding(1):
        pytest.fail("the block ran")
    assert (run.status().used.cost, run.status().caps[0].held) == (Decimal(9), 0)


def test_the_manuals_examples(capsys):
    runtab("start r")
    script = block("docs/reference/caps.md", "cap set payments") + block(
        "docs/reference/caps.md", "cap extend payments"
    )
    subprocess.run(["sh", "-ec", script], check=True)
    assert [(c["name"], c["amount"]) for c in runtab("cap list --json").json["caps"]] == [("payments", "2300.00")]
    exec(block("docs/reference/caps.md", "from ledger import"))
    assert "evals 37.50" in capsys.readouterr().out
