import subprocess
import sys

from tests.support.needs import ROOT


def test_random_histories_agree_with_an_independent_model(store):
    argv = [sys.executable, "-m", "scripts.simulation", "--seed", "1", "--commands", "3000", "--store", store]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert all(f" {kind}" in done.stdout for kind in ("allowed", "blocked", "crashes", "graces", "refusals"))
