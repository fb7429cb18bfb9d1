"""The hook's entries, and the denials that go with them, in Claude Code's settings files."""

import json
import os
import re
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from ledger.agents.claude import tasks as claude_tasks
from ledger.agents.claude.denials import Settings, denied, has_denials, may_raise, with_denials, without_denials
from ledger.agents.claude.hook_protocol import GATES, TOOL_RAN, WAITS
from ledger.common.errors import InvalidInput
from ledger.rules.budget.commands import AGENTS_OWN
from ledger.runners.hook.resident.client import DEADLINE
from ledger.runners.own_plan import plan_in_settings
from ledger.system.environment import project_folder
from ledger.system.files import read_text, replacing

SCOPES = ("local", "project", "user")
LARGEST_SETTINGS = 4 * 1024 * 1024

_OURS = re.compile(r"(.*/)?runtab'? hook( \|\| exit 2)?")


def config_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def settings_path(scope: str, folder: Path) -> Path:
    if scope == "user":
        return config_folder() / "settings.json"
    return folder / ".claude" / ("settings.local.json" if scope == "local" else "settings.json")


def install(path: Path, scope: str) -> bool:
    old = read_settings(path)
    if may_raise(in_every_project=scope == "user"):
        new = _without_our_denials(old)
    else:
        new = old if _has_hook(old) and has_denials(old) else with_denials(_without_our_denials(old))
    if _follows_own_list():
        new = claude_tasks.with_task_tools(new)
    # The project's file is shared, so it cannot name a path on this machine.
    return _write(path, old, with_hook(new, "runtab" if scope == "project" else own_program()))


def uninstall(path: Path) -> bool:
    old = read_settings(path)
    new = old
    with suppress(InvalidInput):  # a mistake in runtab's settings must not keep the hook in
        new = claude_tasks.without_task_tools(old) if _has_hook(old) and _follows_own_list() else old
    return _write(path, old, _without_hook(_without_our_denials(new)))


def _follows_own_list() -> bool:
    return plan_in_settings(project_folder(Path.cwd())) == AGENTS_OWN


def installed_in(folder: Path) -> list[Path]:
    found = []
    for path in dict.fromkeys(settings_path(scope, folder) for scope in SCOPES):
        with suppress(InvalidInput):
            if _has_hook(read_settings(path)):
                found.append(path)
    return found


def own_program() -> str:
    return os.path.abspath(sys.argv[0]) if Path(sys.argv[0]).name == "runtab" else shutil.which("runtab") or "runtab"


def with_hook(settings: Settings, program: str) -> Settings:
    hooks = _without_hook(settings).get("hooks", {})
    for event in (*GATES, *WAITS, TOOL_RAN):
        hook = {"type": "command", "command": f"{shlex.quote(program)} hook", "timeout": int(DEADLINE) + 10}
        if event in GATES:
            # A gate refuses even if the program is gone or hangs. Clients without `onFailure` heed exit status 2,
            # which on other events would make a stopping agent go on.
            hook |= {"command": f"{hook['command']} || exit 2", "onFailure": "block"}
        entry = {"hooks": [hook]}
        present = settings.get("hooks", {}).get(event, [])
        hooks = hooks | {event: present if entry in present else [*hooks.get(event, []), entry]}
    return settings | {"hooks": hooks}


def _has_hook(settings: Settings) -> bool:
    return _without_hook(settings) != settings


def _without_our_denials(settings: Settings) -> Settings:
    """In a file without the hook, every rule is the user's own."""
    return without_denials(settings) if _has_hook(settings) else settings


def _without_hook(settings: Settings) -> Settings:
    """What held only the hook goes with it; what was empty before stays."""
    hooks = {}
    for event, groups in settings.get("hooks", {}).items():
        kept = []
        for group in groups:
            others = [hook for hook in group.get("hooks", []) if not _OURS.fullmatch(str(hook.get("command")))]
            if others or not group.get("hooks"):
                kept.append(group | {"hooks": others} if others else group)
        if kept or not groups:
            hooks[event] = kept
    if hooks or not settings.get("hooks"):
        return settings | {"hooks": hooks} if hooks else settings
    return {key: value for key, value in settings.items() if key != "hooks"}


def read_settings(path: Path) -> Settings:
    return parse_settings(read_text(path, LARGEST_SETTINGS) if path.exists() else "", str(path))


def given_settings(value: str | None) -> Settings:
    """Those of `--settings`, which takes JSON or a path."""
    if not value or value.lstrip().startswith("{"):
        return parse_settings(value or "", "the value of --settings")
    return read_settings(Path(value).resolve(strict=True))


def parse_settings(text: str, source: str) -> Settings:
    try:
        settings: Settings = json.loads(text.strip() or "{}")
        _without_hook(settings)
        denied(settings)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{source} is not valid JSON, and was left alone: {error}") from None
    except (AttributeError, TypeError):
        raise InvalidInput(f"{source} is not in the form of Claude Code's settings, and was left alone") from None
    return settings


def _write(path: Path, old: Settings, new: Settings) -> bool:
    if new != old:
        with replacing(path) as file:
            file.write(json.dumps(new, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n")
    return new != old
