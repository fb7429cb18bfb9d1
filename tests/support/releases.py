"""An earlier runtab, taken from the repository's history."""

import os
import subprocess
import sys

import pytest

from tests.support.needs import ROOT, program


def released(commit, folder):
    """Gives a function that runs its command line."""
    archive = subprocess.run([program("git"), "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {commit} in the git history")
    (code := folder / commit).mkdir()
    subprocess.run(["tar", "-x", "-C", code], input=archive.stdout, check=True)
    main = f"import ledger.cli.root as r; assert r.__file__.startswith({str(code)!r}); r.runtab()"

    def run(line, stdin=""):
        argv, env = [sys.executable, "-c", main, *line.split()], os.environ | {"PYTHONPATH": str(code)}
        return subprocess.run(
            argv, input=stdin, env=env | {"RUNTAB_RUN": "r"}, capture_output=True, text=True, timeout=120
        )

    return run
