import json
import subprocess
from pathlib import Path

import pytest

from ledger.agents.claude.command import ClaudeCommand
from ledger.agents.claude.settings import DENIALS
from tests.support.commands import runtab, write

THEIRS = {
    "permissions": {"allow": ["Bash(ls *)"]},
    "note": "café",
    "hooks": {
        "PreToolUse": [{"matcher": "Edit", "hooks": [{"type": "command", "command": "lint"}]}],
        "Notification": [],
    },
}
PATHS = {
    "local": ".claude/settings.local.json",
    "project": ".claude/settings.json",
    "user": "../home/.claude/settings.json",
}


@pytest.mark.parametrize("scope", PATHS)
def test_install_and_uninstall_keep_everything_else_and_are_safe_to_repeat(scope):
    path = write(PATHS[scope], json.dumps(THEIRS))
    path.chmod(0o600)
    assert [runtab("hook install --json --scope", scope).json["changed"] for _ in range(2)] == [True, False]
    theirs, ours = json.loads(path.read_text())["hooks"]["PreToolUse"]
    assert theirs == THEIRS["hooks"]["PreToolUse"][0]
    assert ours["hooks"][0]["command"].startswith("runtab hook" if scope == "project" else "/")
    assert [runtab("hook uninstall --json --scope", scope).json["changed"] for _ in range(2)] == [True, False]
    assert (json.loads(path.read_text()), path.stat().st_mode & 0o777) == (THEIRS, 0o600)


def test_uninstall_names_another_file_that_still_has_the_hook():
    runtab("hook install --scope project")
    assert f"It is still in {Path(PATHS['project']).resolve()}" in runtab("hook uninstall").out
    assert "still in" not in runtab("hook uninstall --scope project").out


def test_a_linked_settings_file_stays_a_link():
    Path(".claude").mkdir()
    Path(PATHS["local"]).symlink_to(write("dotfiles/claude.json", "{}").absolute())
    runtab("hook install")
    assert Path(PATHS["local"]).is_symlink() and "hooks" in Path("dotfiles/claude.json").read_text()


@pytest.mark.parametrize(
    "text", ["{,}", "[]", '{"permissions": {"deny": "Bash"}}', '{"hooks": []}', '{"hooks": {"Stop": [3]}}']
)
def test_a_file_that_it_cannot_understand_is_left_alone(text):
    path = write(PATHS["local"], text)
    assert "left alone" in runtab("hook install", status=2).err
    assert path.read_text() == text


def test_a_second_scope_is_pointed_out():
    runtab("hook install --scope user")
    assert "It is also in" in runtab("hook install").out


def test_with_the_program_gone_a_gate_still_refuses_and_a_stop_still_stops():
    runtab("hook install --scope project")
    hooks = json.loads(Path(PATHS["project"]).read_text())["hooks"]
    commands = {name: groups[0]["hooks"][0]["command"] for name, groups in hooks.items()}
    blocking = {name for name, line in commands.items() if subprocess.call(line, shell=True, env={"PATH": ""}) == 2}
    assert blocking == {"PreToolUse", "PostToolBatch", "UserPromptSubmit"}
    assert {name for name, groups in hooks.items() if groups[0]["hooks"][0].get("onFailure") == "block"} == blocking


def test_installing_again_brings_an_older_hook_up_to_date():
    older = {"hooks": [{"type": "command", "command": "runtab hook || exit 2", "timeout": 30}]}
    path = write(PATHS["project"], json.dumps({"hooks": {"PreToolUse": [older]}}))
    runtab("hook install --scope project")
    hooks = json.loads(path.read_text())["hooks"]
    assert [group["hooks"][0]["onFailure"] for group in hooks["PreToolUse"]] == ["block"] and "StopFailure" in hooks


def denials(scope="local"):
    return json.loads(Path(PATHS[scope]).read_text()).get("permissions", {}).get("deny", [])


def test_uninstall_leaves_the_users_own_denials_even_one_that_is_also_ours():
    own = ["Bash(rm *)", DENIALS[0]]
    write(PATHS["local"], json.dumps({"permissions": {"deny": own}}))
    assert not runtab("hook uninstall --json").json["changed"]
    runtab("hook install")
    runtab("hook install")
    assert denials() == own + DENIALS
    runtab("hook uninstall")
    assert denials() == own


def test_installing_again_follows_may_raise_which_a_project_cannot_set_for_the_user():
    runtab("hook install")
    write(".runtab/settings.yaml", "hook: {may_raise: true}")
    runtab("hook install")
    runtab("hook install --scope user")
    assert (denials(), denials("user")) == ([], DENIALS)
    write("../home/.config/runtab/settings.yaml", "hook: {may_raise: true}")
    runtab("hook install --scope user")
    assert denials("user") == []


def test_exec_adds_the_denials_to_a_hook_that_was_installed_without_them():
    settings = write(".runtab/settings.yaml", "hook: {may_raise: true}")
    runtab("hook install")
    assert "--settings" not in ClaudeCommand(["claude"]).argv
    settings.unlink()
    assert json.loads(ClaudeCommand(["claude"]).argv[-1]) == {"permissions": {"deny": DENIALS}}


def test_install_says_what_claude_code_is_denied_only_if_it_is():
    assert "Claude Code is denied `runtab raise`" in runtab("hook install").out
    write(".runtab/settings.yaml", "hook: {may_raise: true}")
    assert "denied" not in runtab("hook install").out
