"""`report RUN --brief`."""

import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.support.commands import runtab


def verified_on_the_grace(ledger, name="night"):
    run = ledger.start(name, require=["tests", "review"])
    run.plan(tasks=4, criteria=0)
    run.progress(done=4)
    run.spend(17)
    assert not run.check() and run.check("verify")
    run.attest("tests", "pass")
    run.attest("review", "pass")
    return run


def test_a_held_landing_comes_with_the_command_that_frees_it(ledger):
    run = verified_on_the_grace(ledger)
    assert not run.check("land")
    run.pause("verified")
    *lines, last = runtab("report night --brief").out.splitlines()
    assert lines == [
        "night: verified",
        "  Tasks     4 of 4 done",
        "  Tests     passed",
        "  Review    passed",
        "  Cost      $17.00 of $16.00, and the grace was used",
        "  Waits     The work is finished and reviewed; only landing waits. Budget exhausted: $17.00 of $16.00.",
    ]
    (command,) = runtab("report night --brief --json").json["to_go_on"]
    assert last == f"  To go on  {command}"
    runtab(command.removeprefix("runtab "))
    assert run.check("land")


def test_json_has_open_tasks_each_checks_result_and_an_unknown_cost(ledger):
    run = ledger.start("night", require=["tests", "review"])
    run.plan(tasks=4, criteria=0)
    run.progress(done=1)
    run.spend(2)
    runtab("spend night --model no-such-model --input-tokens 5")
    run.attest("tests", "fail")
    run.pause("failed")
    assert runtab("report night --brief --format json").json == {
        "ok": True,
        "run": "night",
        "state": "paused",
        "outcome": "failed",
        "tasks": 4,
        "done": 1,
        "checks": {"tests": "fail", "review": "pending"},
        "cost": {"known": False, "cost": None, "at_least": "2.00", "at_most": None},
        "limit": "16.00",
        "grace": False,
        "waits": False,
        "situation": 'The check "tests" failed: fix the work, then run that check again. The plan has 3 open tasks.',
        "to_go_on": [],
    }
    text = runtab("report night --brief").out
    assert "Review  no result yet" in text and "unknown (at least $2.00) of $16.00" in text


@pytest.mark.parametrize("name", ["<img src=x>*a*|[b](c)", "@team `x` #12|y"])
def test_users_text_stays_text_in_markdown(ledger, name):
    run = ledger.start(name, cost=1, require=[name])
    run.spend(2)
    run.check()
    runtab("report --brief --output brief.md", name)
    inline = [child for token in MarkdownIt().parse(Path("brief.md").read_text()) for child in token.children or ()]
    assert {token.type for token in inline} == {"text", "strong_open", "strong_close", "code_inline"}
    shown = "".join(token.content for token in inline)
    assert f"{name}: escalated" in shown and f"{name}: no result yet" in shown
    assert f"runtab raise {shlex.quote(name)} --cost 3" in shown


@pytest.mark.parametrize("rest", ["", "night --since 1h", "night --by day", "night --format csv", "night --output a/"])
def test_what_a_brief_cannot_do_is_refused(ledger, rest):
    ledger.start("night")
    ran = runtab(f"report --brief {rest}", status=None)
    assert ran.status and "--brief" in ran.err and not ran.out
