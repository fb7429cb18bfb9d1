"""Permission rules that keep Claude Code from loosening its own budget.

They match the text of a shell command, so they stop accidents. Only the service stops an agent that means to.
"""

from pathlib import Path
from typing import Any

from ledger.system.environment import project_folder, settings_files

Settings = dict[str, Any]

# `append` takes any of the others on its standard input, which a rule cannot see.
_COMMANDS = "raise", "approve", "policy apply", "cap set", "cap extend", "cap remove", "append"
# The first star stands for a path or a launcher such as `uv run`, and `--*` for options such as `--store`.
RULES = [f"Bash(*runtab {options}{command}*)" for command in _COMMANDS for options in ("", "--* ")]


def may_raise(*, in_every_project: bool = False) -> bool:
    """One project's settings do not speak for the user's other projects."""
    from ledger.config.settings import load_settings, read_settings

    project = project_folder(Path.cwd())
    if not in_every_project:
        return load_settings(project, only="hook").hook.may_raise
    users = settings_files(project)[0]
    return users.exists() and read_settings(users, only="hook").hook.may_raise


def denied(settings: Settings) -> list[str]:
    rules = settings.get("permissions", {}).get("deny", [])
    if not isinstance(rules, list):
        raise TypeError("permissions.deny is not a list")
    return rules


def has_denials(settings: Settings) -> bool:
    return all(rule in denied(settings) for rule in RULES)


def with_denials(settings: Settings) -> Settings:
    """A rule that the user already has is added again, so that theirs stays when ours is taken out."""
    return settings | {"permissions": settings.get("permissions", {}) | {"deny": [*denied(settings), *RULES]}}


def without_denials(settings: Settings) -> Settings:
    """Takes out the last copy of each rule, and whatever that leaves empty."""
    kept = denied(settings)[::-1]
    for rule in RULES:
        if rule in kept:
            kept.remove(rule)
    if len(kept) == len(denied(settings)):
        return settings
    return _put(settings, "permissions", _put(settings["permissions"], "deny", kept[::-1]))


def _put(settings: Settings, key: str, value: object) -> Settings:
    return settings | {key: value} if value else {name: each for name, each in settings.items() if name != key}
