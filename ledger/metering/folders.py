"""Where each agent keeps its transcripts."""

import os
from pathlib import Path

from ledger.metering.scan import has_content


def usual_folders() -> list[Path]:
    """Whether or not they exist."""
    home = Path.home()
    claude = _named("CLAUDE_CONFIG_DIR") or [home / ".claude", *_under("XDG_CONFIG_HOME", home / ".config", "claude")]
    return [
        *(folder / "projects" for folder in claude),
        *_under("CODEX_HOME", home / ".codex", "sessions"),
        *_under("CODEX_HOME", home / ".codex", "archived_sessions"),
        *_under("GEMINI_CLI_HOME", home, ".gemini/tmp"),
    ]


def folders_in_use() -> list[Path]:
    """One that this user may not read is kept, so that it shows as a gap."""
    folders = [each for folder in usual_folders() if os.path.isdir(folder) for each in _with_transcripts(folder)]
    return list(dict.fromkeys(each.resolve() for each in folders if has_content(each) or not os.access(each, os.R_OK)))


def _with_transcripts(folder: Path) -> list[Path]:
    # Beside its chats, Gemini CLI keeps the output of tools, which may be any kind of file.
    return sorted(folder.glob("*/chats")) if folder.name == "tmp" and os.access(folder, os.R_OK) else [folder]


def _under(variable: str, default: Path, name: str) -> list[Path]:
    return [folder / name for folder in _named(variable) or [default]]


def _named(variable: str) -> list[Path]:
    """Several folders may be named with commas between them, as for ccusage."""
    value = os.environ.get(variable, "")
    names = [value] if os.path.isdir(value) else value.split(",")
    return [Path(os.path.expanduser(name.strip())) for name in names if name.strip()]
