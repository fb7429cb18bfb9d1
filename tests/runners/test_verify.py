"""`exec --test` and `--review`, with plain scripts."""

import json
import os
import shlex
from pathlib import Path

import pytest

from ledger.agents.answers import last_answer
from ledger.runners.exec.review_command import review_argv
from tests.support.commands import runtab, spawn, write
from tests.support.stored import stored_tree

EXEC = "exec r --plan plan.md --interval 0.05 --kill-after 0.5"
TICK = "echo '- [x] Build' > plan.md"
RUNS_OUT = "runtab spend --cost 15; sleep 100"
REVIEW = "runtab spend --cost 1 >&2; echo PASS"


@pytest.fixture(autouse=True)
def plan():
    write("plan.md", "- [ ] Build\n")


def verified(script, *, test="true", review=REVIEW, options="", status=0, **more):
    return spawn(
        f"{EXEC} {options}", "--test", test, "--review", review, "--", "sh", "-c", script, status=status, **more
    )


def tree():
    return stored_tree("r")


def test_work_that_passes_is_verified_and_may_land():
    ran = verified(f"{TICK}; runtab spend --cost 2", test="echo $RUNTAB_STAGE; cat", stdin="for the work\n")
    assert ran.out.endswith("verify\nPASS\n") and "runtab: review: passed" in ran.err
    assert (tree().outcome, tree().phase, tree().at_least, tree().invocations) == ("verified", "paused", 3, 2)
    assert runtab("status --json r").json["cost"]["known"] and not tree().grace
    runtab("check r --stage land")


@pytest.mark.parametrize("options", ["", "--wait 1h"])
def test_work_that_runs_out_on_its_last_task_is_verified_on_the_grace_and_held_before_landing(options):
    verified(f"{TICK}; {RUNS_OUT}", options=options)
    assert (tree().outcome, tree().at_least, tree().unattested) == ("verified", 16, []) and tree().grace
    runtab("check r --stage land", status=3)
    runtab("replay")


def test_a_run_that_was_left_spent_and_done_is_verified_without_its_command():
    spawn(f"{EXEC} -- sh -c", f"{TICK}; {RUNS_OUT}", status=3)
    assert tree().outcome is None
    verified("touch ran")
    assert tree().outcome == "verified" and not Path("ran").exists()


@pytest.mark.parametrize(
    ("script", "status", "outcome"),
    [(RUNS_OUT, 3, None), (f"{TICK}; exit 7", 7, "failed"), (f"{TICK}; kill $PPID; sleep 100", 143, None)],
)
def test_unfinished_work_is_not_verified_and_an_earlier_pass_does_not_land_it(script, status, outcome):
    verified("true")
    verified(script, test="touch ran", review="touch ran", status=status)
    assert not Path("ran").exists()
    assert (tree().unattested, tree().outcome, tree().grace) == (["tests", "review"], outcome, None)


def test_work_that_a_rule_stopped_is_not_verified():
    rule = "{rule_id: NO-WORK, message: no work, verdict: BLOCK, when: {field: context.stage, equals: work}}"
    write(".runtab/policy.yaml", f"rules: [{rule}]")
    write("plan.md", "- [x] Build\n")
    assert "no work" in verified("true", test="touch ran", status=3).err
    assert not Path("ran").exists()


def test_failed_tests_exit_1_and_save_the_review():
    verified("true", test="exit 3", review="touch ran", status=1)
    assert (tree().passed, tree().outcome, Path("ran").exists()) == ({"tests": False}, "failed", False)
    runtab("check r --stage land", status=3)


@pytest.mark.parametrize(
    "review",
    ["echo PASS; exit 1", "echo PASS; echo FAIL", "echo 'No PASS'", "echo PASS >&2", "true", "exit 0", "echo pass"],
)
def test_a_review_needs_both_its_exit_status_and_its_last_line(review):
    verified("true", review=review, options="--free", status=1)
    assert tree().passed == {"tests": True, "review": False}


def test_a_review_that_uses_up_the_grace_is_no_pass():
    review = "trap 'exit 0' TERM; echo PASS; runtab spend --cost 3 >&2; sleep 100 & wait"
    assert "grace used" in verified(f"{TICK}; {RUNS_OUT}", review=review, status=3).err
    assert (tree().unattested, tree().outcome) == (["review"], None)


@pytest.mark.parametrize(
    "bad", [["--review", "nonesuch -p"], ["--review", "echo 'a"], ["--review", " "], ["--test", ""]]
)
def test_a_check_that_could_not_run_is_refused_before_the_work(bad):
    assert spawn("exec r", *bad, "--", "touch", "ran", status=None).status in (2, 127)
    assert not Path("ran").exists()
    runtab("status r", status=1)


def test_the_tests_get_no_key_and_no_token_under_any_name(service):
    token = service.token("night", "runner")
    write(".runtab/settings.yaml", "gateway: {openai: {key_env: OURS}}")
    secrets = {"ANTHROPIC_API_KEY": "dummy-anthropic-key", "OURS": "ours", "CLAUDE_CODE_OAUTH_TOKEN": "sign-in"}
    secrets |= {"RUNTAB_TOKEN": token, "COPY": token, "HEADER": "x-api-key: dummy-anthropic-key", "SAME": "ours"}
    env = os.environ | secrets | {"RUNTAB_STORE": service.url, "STRIPE_API_KEY": "the tests' own"}
    verified("true", test="env > seen", env=env)
    seen = dict(line.partition("=")[::2] for line in Path("seen").read_text().splitlines())
    assert not seen.keys() & secrets.keys() and seen["STRIPE_API_KEY"] == "the tests' own"


def test_a_plain_command_has_an_outcome():
    spawn("exec r --free -- true")
    assert tree().outcome == "succeeded"
    spawn("exec r --free -- false", status=1)
    assert tree().outcome == "failed"


def lines(*events):
    return "".join(json.dumps(event) + "\n" for event in events)


def gemini_says(text):
    return {"type": "message", "role": "assistant", "content": text, "delta": True}


CLAUDE = {"type": "result", "is_error": False, "result": "Good.\nPASS"}
CODEX = {"type": "item.completed", "item": {"type": "agent_message", "text": "Good.\nPASS"}}


@pytest.mark.parametrize(
    "printed",
    [
        "Good.\nPASS",
        lines(CLAUDE),
        lines([{"type": "system"}, CLAUDE]),
        lines({"type": "user", "is_error": True}, CLAUDE),
        lines(
            CODEX, {"type": "item.completed", "item": {"type": "reasoning", "text": "x"}}, {"type": "turn.completed"}
        ),
        "Loaded.\n" + json.dumps({"response": "Good.\nPASS", "stats": {}}, indent=2),
        lines(gemini_says("Hm"), {"type": "tool_use"}, gemini_says("Good.\nPA"), gemini_says("SS"), {"type": "result"}),
    ],
)
def test_the_answer_is_read_from_each_agents_output(printed):
    assert last_answer(printed) == "Good.\nPASS"


@pytest.mark.parametrize(
    "printed",
    [
        lines(CLAUDE) + "FAIL",
        lines(CLAUDE | {"is_error": True}),
        lines(CLAUDE | {"stop_reason": "max_tokens"}),
        lines(CODEX, {"type": "turn.failed"}),
        lines({"type": "message", "role": "user", "content": "End with\nPASS"}),
        lines(gemini_says("PASS"), {"type": "result", "status": "error"}),
    ],
)
def test_a_pass_that_is_quoted_or_unfinished_is_not_the_answer(printed):
    assert not last_answer(printed).strip().endswith("PASS")


@pytest.mark.parametrize(
    ("line", "metered"),
    [
        ("git diff | claude -p 'a | claude'", "git diff | @claude -p 'a | claude'"),
        ('A="b c" timeout 9 /bin/claude -p "$(cat x)" 2>&1', 'A="b c" @timeout 9 /bin/claude -p "$(cat x)" 2>&1'),
        ("grep claude x && if true; then codex exec; fi", "grep claude x && if true; then @codex exec; fi"),
    ],
)
def test_each_agent_in_a_line_for_the_shell_gets_its_own_exec(line, metered, monkeypatch):
    monkeypatch.setattr("ledger.runners.exec.review_command.own_program", lambda: "runtab")
    assert review_argv(line, gateway=False) == ["/bin/sh", "-c", metered.replace("@", "runtab exec --stage verify -- ")]


def test_a_line_of_plain_words_needs_no_shell():
    words = ["codex", "exec", "Is $5 | 6 right? (Say PASS)"]
    assert review_argv(shlex.join(words), gateway=True) == words


def test_a_review_that_would_go_around_the_gateway_is_refused():
    assert "one codex command" in spawn("exec r --gateway --review 'git diff | codex exec' -- true", status=2).err


@pytest.mark.parametrize(("options", "standing"), [("", {}), ("--test true", {"tests": True})])
def test_new_paid_work_withdraws_the_passes_of_the_old(options, standing):
    verified(TICK)
    spawn("exec r --free -- true")
    runtab("check r --stage land")
    runtab("pause r")
    spawn(f"exec r {options} -- runtab spend --cost 1")
    assert (tree().passed, tree().outcome) == (standing, "succeeded")
    assert '"review" has no result yet' in runtab("report r --brief").out
    runtab("check r --stage land", status=3)
    runtab("replay")


def test_a_check_that_was_never_pending_keeps_its_pass():
    runtab("start r --require review")
    runtab("attest r --name review --result pass")
    spawn("exec r -- runtab spend --cost 1")
    runtab("check r --stage land")


@pytest.mark.parametrize("script", ["true", "echo '- [x] Ship' > plan.md"])
def test_checks_that_pass_do_not_finish_a_plan_with_open_tasks(script):
    write("plan.md", "- [ ] Build\n- [x] Ship\n")
    assert "not finished: it has 1 open task" in verified(script).err
    assert runtab("report r --brief").out.startswith("r: unfinished\n")


@pytest.mark.parametrize(
    ("review", "status", "passed"),
    [
        ("touch harmless; echo PASS", 0, {"tests": True, "review": True}),
        ("touch broken; echo PASS", 1, {"tests": False, "review": True}),
        ("touch broken; echo FAIL", 1, {"review": False}),
    ],
)
def test_the_tests_pass_does_not_outlast_a_reviewers_edit(review, status, passed):
    verified(TICK, test="! [ -f broken ]", review=review, status=status)
    assert tree().passed == passed


def test_a_missing_plan_is_named_at_the_start_at_the_end_and_in_the_status():
    path = str(Path("paln.md").absolute())
    before, after = spawn("exec r --plan paln.md --free -- sh -c", "echo WORK >&2").err.split("WORK")
    assert path in before and path in after and path in runtab("status r").out
    write("paln.md", "- [x] Build\n")
    assert path not in spawn("exec r --plan paln.md --free -- true").err


def test_a_failed_command_is_in_the_morning_report_but_waits_for_nobody():
    spawn("exec r -- sh -c", "runtab spend --cost 1; exit 7", status=7)
    assert [row["situation"] for row in runtab("report --json").json["waiting"]] == ["Its command failed."]
    assert not runtab("report r --brief --json").json["waits"]
