"""What a person at the keyboard types, and reads."""

import shlex

import pytest

from ledger.cli.root import MODULES
from tests.support.commands import runtab, write
from tests.support.team import Team, admin_of

SESSION = "dc9a79cb-5d0e-4b6f-9f55-0d3c1a7e2b11"


def test_latest_is_the_tree_that_started_last(store, monkeypatch):
    for name in ("zebra", SESSION):
        runtab("start", name)
    runtab("spend zebra --cost 1")
    monkeypatch.setenv("RUNTAB_RUN", "zebra")
    assert runtab("status --latest --json").json["run"] == SESSION
    assert "not both" in runtab("status zebra --latest", status=2).err


def test_the_start_of_a_name_suggests_the_run_and_does_nothing():
    runtab("start", SESSION)
    for line in ("status dc9a", "history dc9a", "raise dc9a --cost 99 --reason more"):
        assert f"did you mean '{SESSION}'?" in runtab(line, status=1).err
    assert runtab("status --latest --json").json["seq"] == 1
    for number in range(4):
        runtab(f"start dc9a-{number}")
    assert "'dc9a-0' or 'dc9a-1' or 'dc9a-2', or one of 2 more?" in runtab("status dc9a", status=1).err


def test_a_token_is_offered_only_the_runs_that_it_may_see(service):
    team = Team(admin_of(service))
    assert "no run yet" in team.admin.make("runner").cli("status --latest", status=1).err
    for command in ("status", "history", "close"):
        assert f"did you mean '{team.run}'?" in team.runner.cli(command, "run-", status=1).err
    assert team.theirs in team.auditor.cli("status run-", status=1).err
    assert team.theirs not in team.agent.cli("status run-", status=1).err
    latest = [who.cli("status --latest --json").json["run"] for who in (team.runner, team.agent, team.auditor)]
    assert latest == [team.run, team.run, team.theirs]


def test_a_raise_that_worked_says_so():
    runtab("start r")
    said = runtab("raise r --cost 20 --reason more").out
    assert said == "r: raised the limit on cost\n  raised cost from $15.00 to $20.00: more\n"


@pytest.mark.parametrize(("cost", "shown"), [("32.95754145", "$32.95"), ("0.0004", "<$0.01")])
def test_people_get_cents_and_explain_has_every_digit(cost, shown):
    runtab("start r --cost 100")
    lines = [f"check r --hold --estimate-cost {cost}", f"spend r --cost {cost}", "status r", "status r --line"]
    for said in [runtab(line).out for line in [*lines, "history r"]][1:]:
        assert shown in said and cost not in said
    assert all(cost in runtab(line).out for line in ("history r --explain", "history r --json", "status r --json"))


def test_shadow_rules_are_kept_for_explain_and_json():
    runtab("start r")
    runtab("spend r --cost 14.5")
    (rule, *_) = runtab("check r --json").json["rules"]
    assert rule not in runtab("check r").out + runtab("history r").out
    assert f"{rule} " in runtab("check r --explain").out and f"(shadow: {rule}" in runtab("history r --explain").out


def test_a_plans_notes_are_printed():
    runtab("start r")
    (note,) = runtab("plan r --tasks 500 --json").json["notes"]
    runtab("start s")
    assert f"  {note}" in runtab("plan s --tasks 500").out.splitlines()


def test_a_plan_says_which_limits_it_could_not_move():
    runtab("start r --cost 20 --minutes 1000")
    assert runtab("plan r --tasks 2 --json").json["notes"] == []
    (note,) = runtab("plan r --tasks 10 --json").json["notes"]
    assert note == "A plan does not move a limit that `start` set: cost stays at $20.00."


def test_progress_from_a_shorter_file_is_pointed_out():
    runtab("start r")
    runtab("plan r --file", write("plan.md", "- [x] a\n- [ ] b\n- [ ] c\n"))
    assert runtab("progress r --file plan.md --json").json["notes"] == []
    assert "has 2 tasks, but the plan has 3" in runtab("progress r --file", write("old.md", "- [x] p\n- [x] q\n")).out


def test_a_start_says_that_its_cost_is_not_limited():
    assert "started with no limit on cost, minutes 180\n" in runtab("start r --cost 0").out


def test_a_run_is_listed_as_resumable_once_its_limit_is_raised():
    runtab("start r --cost 1")
    runtab("spend r --cost 2")
    runtab("check r", status=3)
    assert "escalated" in runtab("runs").out
    runtab("raise r --cost 5 --reason more")
    assert "resumable" in runtab("runs").out and runtab("runs --json").json["runs"][0]["state"] == "escalated"


def test_replay_of_a_file_points_to_the_option():
    write("month.jsonl", "")
    assert "--bundle" in runtab("replay month.jsonl", status=1).err
    runtab("start r")
    assert "--bundle" in runtab("replay month.jsonl", status=1).err


def test_everyday_output_has_no_rule_id_seq_or_untouched_limit():
    lines = ["start r --cost 2", "spend r --cost 1", "spend r --unknown-cost", "raise r --cost 3 --reason more"]
    said = "".join(runtab(line).out for line in lines) + runtab("check r --estimate-cost 5", status=3).out
    said += "".join(runtab(line).out for line in ("status r", "runs", "report", "report r", "report r --brief"))
    assert [word for word in ("ag-bud", "seq", "parts", "invocations", "reruns") if word in said.lower()] == []
    assert all(word in runtab("history r").out for word in ("AG-BUD-003", "invocations 60"))
    assert runtab("check r --estimate-cost 5 --json", status=3).json["rules"] == ["AG-BUD-003"]


def test_a_limit_is_shown_once_it_is_set_used_or_raised():
    def shown():
        return [line.split()[0] for line in runtab("status r").out.splitlines() if "%" in line]

    assert "steps 40" in runtab("start r --steps 40").out
    assert "invocations" not in runtab("plan r --tasks 50").out
    assert shown() == ["cost", "minutes", "steps"]
    runtab("spend r --reruns 1")
    runtab("raise r --invocations 5000 --reason more")
    assert shown() == ["cost", "minutes", "invocations", "reruns", "steps"]


@pytest.mark.parametrize("line", ["spend r --unknown-cost", "status r", "report", "report r"])
def test_an_unknown_cost_comes_with_the_command_that_resolves_it(line):
    runtab("start r")
    if not line.startswith("spend"):
        runtab("spend r --unknown-cost")
    command = runtab(line).out.partition("runtab spend")[2].splitlines()[0]
    runtab("spend", *shlex.split(command.replace("USD", "1.50")))
    assert runtab("status r --json").json["used"]["cost"] == "1.50"


def test_help_leads_with_the_everyday_commands_and_names_the_rest():
    first, _, rest = runtab("--help").out.partition("Everyday commands:\n")[2].partition("\n\n")
    assert [line.split()[0] for line in first.splitlines()] == [
        "loop",
        "exec",
        "status",
        "cost",
        "report",
        "raise",
        "hook",
    ]
    assert set(MODULES) <= {*first.split(), *rest.replace(",", " ").split()}
