"""Where Gemini CLI keeps its files."""

from collections.abc import Mapping
from pathlib import Path

from ledger.agents.agent import folders_named_by, home_in

HOME_VARIABLE = "GEMINI_CLI_HOME"


def config_folder(environment: Mapping[str, str]) -> Path:
    return Path(environment.get(HOME_VARIABLE) or home_in(environment)) / ".gemini"


def transcript_folders() -> list[Path]:
    return [home / ".gemini/tmp" for home in folders_named_by(HOME_VARIABLE) or [Path.home()]]
