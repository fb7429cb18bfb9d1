import re
import subprocess
import sys

from tests.support.needs import ROOT


def test_random_histories_agree_with_an_independent_model(store):
    argv = [sys.executable, "-m", "scripts.simulation", "--seed", "8", "--commands", "3000", "--store", store]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    seen = {kind: int(count.replace(",", "")) for count, kind in re.findall(r"([\d,]+) ([^,()]+)[,)]", done.stdout)}
    for_trees = "allowed", "blocked", "crashes", "graces", "refusals", "ranges", "with money reserved"
    for_caps = "by CAP-001", "by CAP-002", "crashes of cap commands", "calls read again", "days not of 24 hours"
    for_caps += "freezes", "unfreezes", "by FRZ-001"
    assert [kind for kind in (*for_trees, *for_caps, "corrections", "calls repriced") if not seen.get(kind)] == []
