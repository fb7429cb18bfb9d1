"""The environment variables that the hook reads before it has imported anything."""

import os

HOOK_SECONDS = 20.0  # its deadline, unless RUNTAB_HOOK_SECONDS gives another


def user_folder(variable: str, default: str) -> str:
    return os.path.join(os.environ.get(variable) or os.path.expanduser(f"~/{default}"), "runtab")


def state_path() -> str:
    return user_folder("XDG_STATE_HOME", ".local/state")


def seconds_in(variable: str, default: float) -> float | None:
    """None if the value makes no sense."""
    try:
        seconds = float(os.environ.get(variable) or default)
    except ValueError:
        return None
    return seconds if 0 < seconds <= 86_400 else None
