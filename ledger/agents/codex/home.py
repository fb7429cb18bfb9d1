"""Where Codex keeps its files."""

from collections.abc import Mapping
from pathlib import Path

from ledger.agents.agent import folders_named_by, home_in

HOME_VARIABLE = "CODEX_HOME"
ROLLOUT_FOLDERS = "sessions", "archived_sessions"


def config_folder(environment: Mapping[str, str]) -> Path:
    return Path(environment.get(HOME_VARIABLE) or home_in(environment) / ".codex")


def transcript_folders() -> list[Path]:
    return [home / name for name in ROLLOUT_FOLDERS for home in folders_named_by(HOME_VARIABLE) or [config_folder({})]]
