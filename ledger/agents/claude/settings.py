"""What runtab puts in Claude Code's settings files: the hook, the denials, and the switch for its task list."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ledger.agents.claude.home import config_folder
from ledger.agents.claude.hook_protocol import GATES, TOOL_RAN, WAITS
from ledger.agents.claude.tasks import SWITCH
from ledger.agents.gateway import LARGEST_SETTINGS
from ledger.common.errors import InvalidInput
from ledger.config import settings as runtab_settings
from ledger.rules.budget.commands import AGENTS_OWN
from ledger.system.environment import own_program, project_folder, settings_files
from ledger.system.files import read_text, replacing
from ledger.system.variables import HOOK_SECONDS

Settings = dict[str, Any]

SCOPES = ("local", "project", "user")  # strongest first

_OURS = re.compile(r"(.*/)?runtab'? hook( \|\| exit 2)?")

# The denials keep Claude Code from loosening its own budget. They match the text of a shell command, so they stop
# accidents. Only the service stops an agent that means to.
# `append` takes any of the others on its standard input, which a rule cannot see.
_COMMANDS = (
    *("raise", "approve", "correct", "reprice", "policy apply", "unfreeze"),
    *("cap set", "cap extend", "cap remove", "cap ask", "cap grant", "prices update", "append"),
)
# The first star stands for a path or a launcher such as `uv run`, and `--*` for options such as `--store`.
DENIALS = [f"Bash(*runtab {options}{command}*)" for command in _COMMANDS for options in ("", "--* ")]


def settings_path(scope: str, folder: Path, environment: Mapping[str, str] = os.environ) -> Path:
    if scope == "user":
        return config_folder(environment) / "settings.json"
    return folder / ".claude" / ("settings.local.json" if scope == "local" else "settings.json")


def install(path: Path, scope: str) -> bool:
    old = read_settings(path)
    if may_raise(in_every_project=scope == "user"):
        new = _without_our_denials(old)
    else:
        new = old if has_hook(old) and has_denials(old) else with_denials(_without_our_denials(old))
    if _follows_own_list():
        new = _with_task_tools(new)
    # The project's file is shared, so it cannot name a path on this machine.
    return write_settings(path, old, with_hook(new, "runtab" if scope == "project" else own_program()))


def uninstall(path: Path) -> bool:
    old = read_settings(path)
    new = old
    with suppress(InvalidInput):  # a mistake in runtab's settings must not keep the hook in
        new = _without_task_tools(old) if has_hook(old) and _follows_own_list() else old
    return write_settings(path, old, _without_hook(_without_our_denials(new)))


def _follows_own_list() -> bool:
    return runtab_settings.load_settings(project_folder(Path.cwd()), only="plan").plan == AGENTS_OWN


def installed_in(folder: Path) -> list[Path]:
    found = []
    for path in dict.fromkeys(settings_path(scope, folder) for scope in SCOPES):
        with suppress(InvalidInput):
            if has_hook(read_settings(path)):
                found.append(path)
    return found


def has_status_line(environment: Mapping[str, str]) -> bool:
    """Whether one is set. It may be a script that runs ours."""
    for scope in SCOPES:
        with suppress(InvalidInput):
            if read_settings(settings_path(scope, Path.cwd(), environment)).get("statusLine"):
                return True
    return False


def with_hook(settings: Settings, program: str) -> Settings:
    hooks = _without_hook(settings).get("hooks", {})
    for event in (*GATES, *WAITS, TOOL_RAN):
        hook = {"type": "command", "command": f"{shlex.quote(program)} hook", "timeout": int(HOOK_SECONDS) + 10}
        if event in GATES:
            # A gate refuses even if the program is gone or hangs. Clients without `onFailure` heed exit status 2,
            # which on other events would make a stopping agent go on.
            hook |= {"command": f"{hook['command']} || exit 2", "onFailure": "block"}
        entry = {"hooks": [hook]}
        present = settings.get("hooks", {}).get(event, [])
        hooks = hooks | {event: present if entry in present else [*hooks.get(event, []), entry]}
    return settings | {"hooks": hooks}


def has_hook(settings: Settings) -> bool:
    return _without_hook(settings) != settings


def _without_our_denials(settings: Settings) -> Settings:
    """In a file without the hook, every rule is the user's own."""
    return without_denials(settings) if has_hook(settings) else settings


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


def write_settings(path: Path, old: Settings, new: Settings, *, private: bool = False) -> bool:
    if new != old:
        with replacing(path, private=private) as file:
            file.write(json.dumps(new, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n")
    return new != old


def env_in(settings: Settings) -> dict[str, Any]:
    return env if isinstance(env := settings.get("env"), dict) else {}


def _with_task_tools(settings: Settings) -> Settings:
    return settings | {"env": env_in(settings) | {SWITCH: "1"}}


def _without_task_tools(settings: Settings) -> Settings:
    if SWITCH not in (env := env_in(settings)):
        return settings
    return _put(settings, "env", {name: value for name, value in env.items() if name != SWITCH})


def may_raise(*, in_every_project: bool = False) -> bool:
    """One project's settings do not speak for the user's other projects."""
    project = project_folder(Path.cwd())
    if not in_every_project:
        return runtab_settings.load_settings(project, only="hook").hook.may_raise
    users = settings_files(project)[0]
    return users.exists() and runtab_settings.read_settings(users, only="hook").hook.may_raise


def denied(settings: Settings) -> list[str]:
    rules = settings.get("permissions", {}).get("deny", [])
    if not isinstance(rules, list):
        raise TypeError("permissions.deny is not a list")
    return rules


def has_denials(settings: Settings) -> bool:
    return all(rule in denied(settings) for rule in DENIALS)


def with_denials(settings: Settings) -> Settings:
    """A rule that the user already has is added again, so that theirs stays when ours is taken out."""
    return settings | {"permissions": settings.get("permissions", {}) | {"deny": [*denied(settings), *DENIALS]}}


def without_denials(settings: Settings) -> Settings:
    """Takes out the last copy of each rule, and whatever that leaves empty."""
    kept = denied(settings)[::-1]
    for rule in DENIALS:
        if rule in kept:
            kept.remove(rule)
    if len(kept) == len(denied(settings)):
        return settings
    return _put(settings, "permissions", _put(settings["permissions"], "deny", kept[::-1]))


def _put(settings: Settings, key: str, value: object) -> Settings:
    return settings | {key: value} if value else {name: each for name, each in settings.items() if name != key}
