"""What the environment says: where the project, the store, settings, caches and state are, and this machine's name."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from ledger.common.errors import InvalidInput
from ledger.system.login import kept_login
from ledger.system.variables import seconds_in, state_path, user_folder

FOLDER = ".runtab"
# With these, a job in GitHub Actions can get an identity token.
IDENTITY_URL, IDENTITY_TOKEN = "ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"


def project_folder(start: Path) -> Path:
    """In git, the main worktree's `.runtab`; elsewhere the nearest one upward, or else a new one at `start`."""
    upward = [start, *start.parents]
    for folder in upward:
        if _is_a_worktree(folder):
            return _main_worktree(folder) / FOLDER
    return next((folder for folder in upward if os.path.isdir(folder / FOLDER)), start) / FOLDER


def enter_project(fallback: str | None) -> None:
    """Go to the folder in which Claude Code was started, wherever its agent has gone since."""
    if folder := os.environ.get("CLAUDE_PROJECT_DIR") or fallback:
        with suppress(OSError):
            os.chdir(folder)


def _is_a_worktree(folder: Path) -> bool:
    """While Codex runs, its sandbox puts an empty `.git` in each folder that it may write to, /tmp included."""
    return os.path.exists(folder / ".git" / "HEAD") or os.path.isfile(folder / ".git")


def _main_worktree(worktree: Path) -> Path:
    # Only a linked worktree has a `.git` file that leads to a `commondir`. Reading it saves starting git.
    with suppress(OSError, UnicodeError):
        git_dir = worktree / (worktree / ".git").read_text().removeprefix("gitdir:").strip()
        common = (git_dir / (git_dir / "commondir").read_text().strip()).resolve()
        return common.parent if common.name == ".git" else common
    return worktree


def store_address(given: str | os.PathLike[str] | None, project: Path, *, to_serve: bool = False) -> str:
    if named := given or os.environ.get("RUNTAB_STORE"):
        return os.fspath(named)
    return login.url if not to_serve and (login := kept_login()) else str(project / "ledger.db")


def config_folder() -> Path:
    return Path(user_folder("XDG_CONFIG_HOME", ".config"))


def settings_files(project: Path) -> tuple[Path, ...]:
    """Weakest first."""
    return config_folder() / "settings.yaml", project / "settings.yaml", project / "settings.local.yaml"


def cache_folder() -> Path:
    return Path(user_folder("XDG_CACHE_HOME", ".cache"))


def state_folder() -> Path:
    return Path(state_path())


def host_name() -> str:
    return os.environ.get("RUNTAB_HOST") or os.uname().nodename


def seconds_from(variable: str, default: float) -> float:
    if seconds := seconds_in(variable, default):
        return seconds
    raise InvalidInput(f"{variable} must be a number of seconds, above 0 and at most 86400")


def own_program() -> str:
    return os.path.abspath(sys.argv[0]) if Path(sys.argv[0]).name == "runtab" else shutil.which("runtab") or "runtab"


def is_on(value: object) -> bool:
    """Of a variable that is another program's switch. A doubt counts as yes."""
    return str(value or "").strip().lower() not in ("", "0", "false", "no", "off")
