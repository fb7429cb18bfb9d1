"""Pointing a user's Claude Code at the service's gateway, or giving it the hook, and undoing either."""

import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ledger.agents.claude import settings as claude
from ledger.agents.claude.home import state_file
from ledger.agents.claude.settings import Settings
from ledger.common.errors import InvalidInput
from ledger.system.cache import file_name
from ledger.system.environment import is_on, state_folder
from ledger.system.files import replacing
from ledger.system.login import Login

ROLL_OUT_IN = "Claude Code's managed-settings.json, or in ~/.claude/settings.json"
HELPER = "apiKeyHelper"
_URL, _KEY, _ANSWERS = "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "customApiKeyResponses"


def gateway_settings(url: str, key_command: Sequence[str]) -> Settings:
    """A key in the user's shell would be sent in place of the helper's, so it is blanked."""
    env = {_URL: f"{url}/anthropic", _KEY: "", "ANTHROPIC_AUTH_TOKEN": ""}
    return {HELPER: shlex.join(key_command), "env": env}


def service_in(settings: Settings) -> str | None:
    """The one that these settings are connected to, by `connect` or by a rollout."""
    url = str(claude.env_in(settings).get(_URL)).removesuffix("/anthropic")
    return url if str(settings.get(HELPER)).endswith(f" key {shlex.quote(url)}") else None


def connect(path: Path, login: Login, key_command: Sequence[str], bypass_variables: Sequence[str]) -> None:
    old, _ = _read(path), _read(state_file(os.environ))  # both can be read, or neither is changed
    for name in bypass_variables:
        if is_on((dict(os.environ) | claude.env_in(old)).get(name)):
            raise InvalidInput(f"{name} is set, so the calls would go around the gateway; unset it, or use --hook")
    ours = gateway_settings(login.url, key_command)
    _put_key(state_file(os.environ), login.url, login.key)
    _put(path, ours | {"env": ours["env"] | {_KEY: None}})  # even a blank would hide the state file's key


def follow_login(login: Login | None) -> None:
    """Gives each connected Claude Code the new key, or none if that is for another service."""
    for note in map(claude.read_settings, sorted(_notes().glob("[!.]*"))):
        if "keyed" in note and (path := Path(note["keyed"]["path"])).exists():
            url = note["keyed"]["url"]
            _put_key(path, url, login.key if login and login.url == url else "")


def connect_hook(path: Path) -> None:
    note, had_hook = _note_for(path), claude.has_hook(old := _read(path))
    _take_key()
    claude.write_settings(path, old, _undone(old, note))
    claude.install(path, "user")
    _keep_note(path, {"hook": note.get("hook") or not had_hook})


def disconnect(path: Path) -> bool:
    note, old = _note_for(path), _read(path)
    _take_key()
    changed = claude.write_settings(path, old, _undone(old, note))
    changed = (claude.uninstall(path) if note.get("hook") else False) or changed
    _note_path(path).unlink(missing_ok=True)
    return changed


def _put_key(path: Path, url: str, key: str) -> None:
    """`--bare` runs no helper. People commit their settings, so the key goes in Claude Code's state file."""
    _put(path, {"env": {_URL: f"{url}/anthropic", _KEY: key}}, private=True)
    _keep_note(path, _note_for(path) | {"keyed": {"path": str(path.absolute()), "url": url}})


def _take_key() -> None:
    if note := _note_for(path := state_file(os.environ)):
        claude.write_settings(path, old := _read(path), _undone(old, note), private=True)
        _note_path(path).unlink()


def _put(path: Path, ours: Settings, *, private: bool = False) -> None:
    """A variable that is `None` is taken out."""
    before = _undone(old := _read(path), note := _note_for(path))
    replaced = _among(before, ours) | ({"env": _among(before["env"], ours["env"])} if "env" in before else {})
    _keep_note(path, note | {"ours": ours, "replaced": replaced})
    env = {name: value for name, value in (claude.env_in(before) | ours["env"]).items() if value is not None}
    claude.write_settings(path, old, _declining(before | ours | {"env": env}, ours, True), private=private)


def _undone(settings: Settings, note: dict[str, Any]) -> Settings:
    """What the user has changed since stays."""
    if not (ours := note.get("ours")):
        return settings
    replaced = note["replaced"]
    env = _put_back(claude.env_in(settings), ours["env"], claude.env_in(replaced))
    rest = _put_back(_declining(settings, ours, False), {key: ours[key] for key in ours if key != "env"}, replaced)
    return rest | {"env": env} if env or "env" in replaced else {key: rest[key] for key in rest if key != "env"}


def _declining(state: Settings, ours: Settings, declines: bool) -> Settings:
    """In a terminal it asks whether to use that key. After a no it runs the helper, and so follows a new login."""
    if not (mark := (ours["env"].get(_KEY) or "")[-20:]):
        return state
    answers = state.get(_ANSWERS) or {}
    others = [each for each in answers.get("rejected") or [] if each != mark]
    return state | {_ANSWERS: answers | {"rejected": [*others, mark] if declines else others}}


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


def _notes() -> Path:
    return state_folder() / "connected"


def _note_path(path: Path) -> Path:
    return _notes() / file_name(str(path.absolute()))


def _note_for(path: Path) -> dict[str, Any]:
    return claude.read_settings(_note_path(path))


def _keep_note(path: Path, note: dict[str, Any]) -> None:
    with replacing(_note_path(path), private=True) as file:  # what was replaced may be a key
        file.write(json.dumps(note).encode())
