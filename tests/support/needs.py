"""What some tests need of the machine. Where it is missing they are skipped, saying so; in CI they fail."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI skips nothing, but {what} is missing")
    pytest.skip(f"needs {what}")


def program(name):
    return shutil.which(name) or missing(name)


def npm_package(name):
    """`scripts/test` puts each package's `.bin` on the PATH, whether or not it has one."""
    folders = (Path(folder).parent / name for folder in os.get_exec_path() if folder.endswith("node_modules/.bin"))
    return next(filter(Path.is_dir, folders), None) or missing(f"npm's {name}")


def shared(path):
    """Acceptance scenarios and public transcripts, which are kept beside the checkout."""
    if not (SHARED / path).exists():
        pytest.skip(f"needs ../shared/{path}")
    return SHARED / path


def bound_by_permissions():
    """Words to put before a command so that file modes bind it, even when the tests run as root."""
    return [program("setpriv"), "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
