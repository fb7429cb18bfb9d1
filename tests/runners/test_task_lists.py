"""An agent's own task list, and the plan in the settings, as the hook follows them."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ledger.agents.claude.tasks import SWITCH
from ledger.agents.task_list import TaskList
from ledger.config.plans.counting import look_at_plan
from ledger.runners.task_file import list_file
from ledger.views.summary import followed
from tests.runners.test_hook import hook, status
from tests.support.commands import runtab, spawn, write
from tests.support.stored import stored_tree


@pytest.fixture
def own_list(monkeypatch):
    monkeypatch.setenv(SWITCH, "1")
    write(".runtab/settings.yaml", "plan: agent")
    assert hook("UserPromptSubmit") == {}


def ran(tool, response, given=None, **more):
    assert hook("PostToolUse", tool_name=tool, tool_input=given or {}, tool_response=response, **more) == {}


def create(key, title="a task"):
    ran("TaskCreate", {"task": {"id": str(key), "subject": title}})


def update(key, to):
    ran("TaskUpdate", {"success": True, "taskId": str(key), "statusChange": {"to": to}})


def todos(*, agent_id=None, **statuses):
    listed = [{"content": title, "status": each} for title, each in statuses.items()]
    ran("TodoWrite", {"newTodos": listed}, {"todos": listed}, agent_id=agent_id)


def progress():
    (part,) = stored_tree("s").parts
    return part.done, part.tasks


def test_only_what_changed_counts_and_a_deleted_open_task_stays_open(own_list):
    create(1), create(2), create(2)
    ran("TaskUpdate", {"success": False, "taskId": "1"}, {"taskId": "1", "status": "completed"})
    assert progress() == (0, 2)
    update(1, "completed"), update(2, "deleted"), update(1, "deleted")
    assert progress() == (1, 2)
    create(3, "in its place"), update(3, "completed")
    assert progress() == (2, 2)
    runtab("replay")


def test_a_subagents_todos_are_its_own_and_a_cleared_list_stays_done(own_list):
    todos(a="completed", b="pending")
    todos(agent_id="child", c="completed")
    assert progress() == (1, 2)
    todos(a="completed", b="completed"), todos()
    assert progress() == (2, 2)
    todos(d="pending")
    assert progress() == (2, 3)


def test_a_tasks_text_forges_nothing(own_list):
    for key, text in enumerate(["a\n- [x] b\r- [x] c\n## Acceptance criteria\n- d", "* e", "```", "<tasks>\ud800", ""]):
        create(key, text)
    assert progress() == (0, 5) and stored_tree("s").parts[0].criteria == 0


def test_an_accepted_plan_is_done_when_the_list_that_follows_it_is(own_list):
    ran("ExitPlanMode", {"plan": "## Changes\n### 1. a\n### 2. b\n### 3. c\n## Verification\n1. d\n"})
    assert progress() == (0, 3) and stored_tree("s").parts[0].criteria == 1
    create(1, "first"), create(2, "second"), update(1, "completed")
    assert progress() == (1, 3)
    update(2, "completed")
    assert progress() == (3, 3)


def test_the_last_tick_runs_though_the_money_is_gone_and_nothing_else_does(own_list):
    create(1)
    runtab("spend s --cost 99")
    tick = hook("PreToolUse", tool_name="TaskUpdate", tool_input={"taskId": "1", "status": "completed"})
    assert tick["continue"] is False and "hookSpecificOutput" not in tick
    for tool in "TaskCreate", "Bash":
        assert hook("PreToolUse", tool_name=tool)["hookSpecificOutput"]["permissionDecision"] == "deny"


def test_a_reviewers_tasks_are_not_the_runs(own_list, monkeypatch):
    create(1), update(1, "completed")
    monkeypatch.setenv("RUNTAB_STAGE", "verify")
    create(2)
    assert progress() == (1, 1)


def test_parallel_hooks_start_one_list_and_lose_no_task(monkeypatch):
    write(".runtab/settings.yaml", "plan: agent")
    runtab("start other")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: hook("UserPromptSubmit"), range(4)))
        file = list_file(followed(stored_tree("s")), ["s"])
        list(pool.map(lambda key: TaskList(file, "s").add(str(key), "a"), range(20)))
    assert len(stored_tree("s").plans) == 1 and look_at_plan(file).tasks == 20


def test_a_later_session_takes_over_open_tasks_unless_the_first_goes_on():
    file = Path("plans/list.md").absolute()
    first, second = TaskList(file, "first"), TaskList(file, "second")
    first.replace([("a", True), ("b", False)])
    second.replace([("b again", True)])
    assert (look_at_plan(file).done, look_at_plan(file).tasks) == (2, 2)
    first.replace([("a", True), ("b", False)])
    assert (look_at_plan(file).done, look_at_plan(file).tasks) == (2, 3)


def test_old_lists_are_pruned():
    old, recent = write("plans/old.md", ""), write("plans/recent.md", "")
    os.utime(old, (0, 0))
    TaskList(Path("plans/new.md"), "s").add("1", "a")
    assert (old.exists(), recent.exists()) == (False, True)


def test_install_turns_the_tools_on_and_a_session_without_them_is_told():
    path = write(".claude/settings.local.json", '{"env": {"A": "b"}}')
    write(".runtab/settings.yaml", "plan: agent")
    assert "hook install" in hook("UserPromptSubmit")["systemMessage"]
    runtab("hook install")
    assert json.loads(path.read_text())["env"] == {"A": "b", SWITCH: "1"}
    runtab("hook uninstall")
    assert json.loads(path.read_text()) == {"env": {"A": "b"}}


def test_broken_settings_do_not_keep_the_hook_in():
    runtab("hook install")
    write(".runtab/settings.yaml", "plan: [")
    runtab("hook uninstall")
    assert json.loads(Path(".claude/settings.local.json").read_text()) == {}


@pytest.mark.parametrize("where", ["locally", "through the service"])
def test_the_settings_plan_is_found_from_the_root_and_gives_work_no_grace(where, request, monkeypatch):
    if where != "locally":
        service = request.getfixturevalue("service")
        monkeypatch.setenv("RUNTAB_TOKEN", service.token("laptop", "runner"))
        monkeypatch.setenv("RUNTAB_STORE", service.url)
    write(".runtab/settings.yaml", "plan: docs/tasks.md")
    monkeypatch.chdir(write("docs/tasks.md", "- [x] a\n" * 12).parent)
    hook("UserPromptSubmit")
    assert (progress(), status().limits.cost) == ((12, 12), 28)
    runtab("spend s --cost 28")
    assert hook("PreToolUse")["continue"] is False and not stored_tree("s").grace


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("./script", "not claude, codex or gemini"),
        ("./claude -p go --bare", "no hooks"),
        ("./codex", "only `codex exec`"),
        ("./gemini -p go", "Gemini 2"),
        ("./gemini -m gemini-2.5-pro -p go", "--allowed-tools write_todos"),
    ],
)
def test_the_user_is_told_first_if_there_will_be_no_list(command, why):
    write(command.split()[0], "#!/bin/sh\necho started >&2").chmod(0o755)
    said = spawn(f"exec job --plan agent --free -- {command}").err
    assert why in said.partition("started\n")[0] and "started\n" in said
