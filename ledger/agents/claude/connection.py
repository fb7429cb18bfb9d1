"""Pointing a user's Claude Code at the service's gateway, or giving it the hook, and undoing either."""

import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ledger.agents.claude import settings as claude
from ledger.agents.claude.settings import Settings
from ledger.common.errors import InvalidInput
from ledger.system.cache import file_name
from ledger.system.environment import is_on, state_folder
from ledger.system.files import replacing

ROLL_OUT_IN = "Claude Code's managed-settings.json, or in ~/.claude/settings.json"
_HELPER = "apiKeyHelper"


def gateway_settings(url: str, key_command: Sequence[str]) -> Settings:
    """A key in the user's shell would be sent in place of the helper's, so it is blanked."""
    env = {"ANTHROPIC_BASE_URL": f"{url}/anthropic", "ANTHROPIC_API_KEY": "", "ANTHROPIC_AUTH_TOKEN": ""}
    return {_HELPER: shlex.join(key_command), "env": env}


def connect(path: Path, ours: Settings, bypass_variables: Sequence[str]) -> None:
    old = _read(path)
    for name in bypass_variables:
        if is_on((dict(os.environ) | claude.env_in(old)).get(name)):
            raise InvalidInput(f"{name} is set, so the calls would go around the gateway; unset it, or use --hook")
    before = _undone(old, note := _note_for(path))
    replaced = _among(before, ours) | ({"env": _among(before["env"], ours["env"])} if "env" in before else {})
    _keep_note(path, note | {"ours": ours, "replaced": replaced})
    claude.write_settings(path, old, before | ours | {"env": claude.env_in(before) | ours["env"]})


def connect_hook(path: Path) -> None:
    note, had_hook = _note_for(path), claude.has_hook(old := _read(path))
    claude.write_settings(path, old, _undone(old, note))
    claude.install(path, "user")
    _keep_note(path, {"hook": note.get("hook") or not had_hook})


def disconnect(path: Path) -> bool:
    note, old = _note_for(path), _read(path)
    changed = claude.write_settings(path, old, _undone(old, note))
    changed = (claude.uninstall(path) if note.get("hook") else False) or changed
    _note_path(path).unlink(missing_ok=True)
    return changed


def _undone(settings: Settings, note: dict[str, Any]) -> Settings:
    """What the user has changed since stays."""
    if not (ours := note.get("ours")):
        return settings
    replaced = note["replaced"]
    env = _put_back(claude.env_in(settings), ours["env"], claude.env_in(replaced))
    rest = _put_back(settings, {_HELPER: ours[_HELPER]}, replaced)
    return rest | {"env": env} if env or "env" in replaced else {key: rest[key] for key in rest if key != "env"}


def _put_back(present: Settings, ours: Settings, replaced: Settings) -> Settings:
    still_ours = {key for key in ours if present.get(key) == ours[key]}
    kept = {key: value for key, value in present.items() if key not in still_ours or key in replaced}
    return kept | {key: replaced[key] for key in still_ours if key in replaced}


def _among(settings: Settings, keys: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key in keys}


def _read(path: Path) -> Settings:
    if not isinstance((settings := claude.read_settings(path)).get("env", {}), dict):
        raise InvalidInput(f"`env` in {path} is not an object, so the file was left alone")
    return settings


def _note_path(path: Path) -> Path:
    return state_folder() / "connected" / file_name(str(path.absolute()))


def _note_for(path: Path) -> dict[str, Any]:
    return claude.read_settings(_note_path(path))


def _keep_note(path: Path, note: dict[str, Any]) -> None:
    with replacing(_note_path(path), private=True) as file:  # what was replaced may be a key
        file.write(json.dumps(note).encode())
