"""Where Claude Code keeps its files."""

from collections.abc import Mapping
from pathlib import Path

from ledger.agents.agent import folders_named_by, home_in

HOME_VARIABLE = "CLAUDE_CONFIG_DIR"


def config_folder(environment: Mapping[str, str]) -> Path:
    return Path(environment.get(HOME_VARIABLE) or home_in(environment) / ".claude")


def state_file(environment: Mapping[str, str]) -> Path:
    return Path(environment.get(HOME_VARIABLE) or home_in(environment)) / ".claude.json"


def transcript_folders() -> list[Path]:
    xdg = folders_named_by("XDG_CONFIG_HOME") or [Path.home() / ".config"]
    homes = folders_named_by(HOME_VARIABLE) or [config_folder({}), *(folder / "claude" for folder in xdg)]
    return [home / "projects" for home in homes]
