"""Claude Code itself runs out of money on its last task, and is reviewed on the grace with nobody there."""

import os
import shlex
import subprocess
from decimal import Decimal

import pytest

from tests.support.commands import runtab, write
from tests.support.messages_api import BASH, MessagesApi
from tests.support.needs import program
from tests.support.stored import stored_tree

WORK = ["claude", "-p", "go", "--allowedTools", "Bash", "--output-format", "json"]
REVIEW = "claude -p 'Review the work'"
A_CALL = Decimal("0.10")
WAYS = pytest.mark.parametrize("way", ["hook", "gateway", "service", "service gateway"])


class _Reviewed(MessagesApi):
    """The reviewer looks around until the run is past $1, and then answers."""

    def next_step(self, agent):
        if "Review the work" not in self.received[-1]:
            return super().next_step(agent)
        self.calls["review"] += 1
        has_seen_enough = self.calls["review"] > 1 and self.calls.total() * A_CALL > 1
        return self.calls.total(), None if has_seen_enough else BASH


@pytest.fixture
def api(monkeypatch):
    program("claude")
    with _Reviewed() as serving:
        serving.answer = "All is well.\nPASS"
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", serving.url)
        monkeypatch.setenv("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        yield serving


@pytest.fixture
def night(request, way):
    """Runs `exec` with a floor of $1."""
    write(".runtab/settings.yaml", "budget: {cost: 1}")
    write("plan.md", "- [x] First\n- [ ] Last\n")
    env, store = {}, None
    if "service" in way:
        service = request.getfixturevalue("service")
        env, store = {"RUNTAB_STORE": service.url, "RUNTAB_TOKEN": service.token("night", "runner")}, service.store

    def run(*options):
        gateway = ["--gateway"] * ("gateway" in way)
        argv = ["runtab", "exec", "night", "--plan", "plan.md", *gateway, *options, "--", *WORK]
        done = subprocess.run(argv, env=os.environ | env, input="", capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done
        at = ["--store", store] if store else []
        runtab("replay", *at)
        return stored_tree("night", store), at

    return run


def assert_reviewed_on_the_grace(api, tree, at):
    assert api.calls["review"] >= 2 and api.calls["main"] < api.turns
    assert (tree.outcome, tree.passed, tree.parts[0].done) == ("verified", {"tests": True, "review": True}, 2)
    assert tree.grace and tree.at_least == api.calls.total() * A_CALL and tree.cost_is_known(tree.at)


@WAYS
def test_it_runs_out_on_its_last_task_is_reviewed_on_the_grace_and_is_held_before_landing(api, night, way):
    api.commands = ["sed -i 's/\\[ \\]/[x]/' plan.md"]
    tree, at = night("--cost", "1", "--test", "test -z $ANTHROPIC_API_KEY", "--review", REVIEW)
    assert_reviewed_on_the_grace(api, tree, at)
    assert "gateway" not in way or api.calls["main"] * A_CALL <= 1
    runtab("check night --stage land", *at, status=3)


@pytest.mark.parametrize("way", ["hook", "service gateway"])
def test_a_reviewer_in_a_pipeline_is_metered_and_gets_the_grace(api, night):
    api.commands = ["sed -i 's/\\[ \\]/[x]/' plan.md"]
    tree, at = night("--cost", "1", "--test", "true", "--review", f"cat plan.md | {REVIEW} --output-format json")
    assert_reviewed_on_the_grace(api, tree, at)


@WAYS
def test_a_plan_that_is_written_as_the_money_ends_lets_it_go_on(api, night):
    os.remove("plan.md")
    plan = shlex.quote("- [ ] One\n- [ ] Two\n")
    api.turns, api.commands = 14, [*["echo working"] * 2, f"echo {plan} > plan.md"]
    tree, _ = night("--interval", "1000", "--max-cost", "20")
    assert (api.calls["main"], tree.outcome, tree.limits.cost) == (14, "unfinished", 13)


@pytest.mark.parametrize("way", ["service"])
def test_a_hook_that_halted_it_before_the_plan_was_recorded_does_not_end_the_night(api, night):
    os.remove("plan.md")
    api.turns, api.commands = 3, ["runtab spend --cost 1; echo '- [ ] One' > plan.md"]
    tree, _ = night("--interval", "1000", "--max-cost", "20")
    assert (api.calls["main"], tree.outcome) == (3, "unfinished")
