"""A copy of the project, installed as a newcomer would. These reach the package index."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.docs import block
from tests.support.needs import ROOT, program
from tests.support.transcripts import answer, session, subagent, tool_result

PIP_SETTINGS = {
    "XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME") or str(Path.home() / ".config"),
    "PIP_COMPILE": "0",  # most of what is installed is never imported here
}
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]


def run(*argv, status=0, env=None, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=600, env=os.environ | (env or {}), **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def clone(tmp_path):
    for name in ("ledger", "projections", "scripts"):
        shutil.copytree(ROOT / name, tmp_path / "clone" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, tmp_path / "clone")
    return tmp_path / "clone"


def as_wheel(clone):
    run(sys.executable, "-m", "build", clone, env=PIP_SETTINGS)  # by way of the source distribution
    return next((clone / "dist").glob("*.whl"))


def as_git_url(clone):
    program("git")
    for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*GIT, *words, cwd=clone)
    return f"git+{clone.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_installed_outside_the_checkout_it_does_the_main_job(package, clone, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    pins = ROOT / "scripts/constraints.txt"
    run(tmp_path / "venv/bin/pip", "install", "--constraint", pins, package(clone), env=PIP_SETTINGS)
    runtab = tmp_path / "venv/bin/runtab"
    refused = subprocess.run([runtab, "calibrate"], capture_output=True, text=True)
    advice = shlex.split(refused.stderr.partition("Install the calibrate extra: ")[2])
    assert (refused.returncode, Path(advice[0]).parent) == (1, runtab.parent)
    assert "scipy-" in run(*advice, "--dry-run", "--constraint", pins, env=PIP_SETTINGS)
    shutil.rmtree(clone)
    subagent("x", answer("b", dollars=1))
    transcript = session(answer("a", dollars=1, model="claude-opus-5-6"), tool_result(agentId="x"))

    run(runtab, "start", "r", "--cost", "5")
    run(runtab, "read", "r", "--transcript", transcript)
    assert "budget exhausted: cost" in run(runtab, "check", "r", status=3)
    assert "every hash holds" in run(runtab, "replay")
    assert "$5.00" in run(runtab, "report", "r", "--format", "html")


def test_the_demo_installs_itself_lands_a_run_and_writes_its_page(clone):
    told = run(clone / "scripts/demo", env=PIP_SETTINGS)
    moments = "review: passed", "land: stopped by the budget", "closed, landed", "every hash holds"
    assert block("README.md", "To go on") in told
    assert [told.index(moment) for moment in moments] == sorted(map(told.index, moments))
    assert "reviewed; let it land" in (clone / "demo/search.html").read_text()
