import re
import subprocess
import sys

from tests.support.needs import ROOT


def simulate(*options):
    """How often each thing happened."""
    argv = [sys.executable, "-m", "scripts.simulation", *options]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return {kind: int(count.replace(",", "")) for count, kind in re.findall(r"(\d[\d,]*) ([^,().]+)[,).]", done.stdout)}


def test_random_histories_agree_with_an_independent_model(store):
    seen = simulate("--seed", "8", "--commands", "3000", "--store", store)
    for_trees = "allowed", "blocked", "crashes", "graces", "refusals", "ranges", "with money reserved"
    for_caps = "by CAP-001", "by CAP-002", "crashes of cap commands", "calls read again", "days not of 24 hours"
    for_caps += "freezes", "unfreezes", "by FRZ-001"
    assert [kind for kind in (*for_trees, *for_caps, "corrections", "calls repriced") if not seen.get(kind)] == []


def test_the_providers_bill_is_within_the_range_and_under_every_limit():
    seen = simulate("--service", "--seed", "0", "--commands", "3000")  # a world with every fault, and one with none
    faults = "crashes", "outages of the store", "commits that fail", "commits whose answer is lost"
    money = "calls billed", "calls shortened", "refused by a limit"
    compared = "trees equal to the bill", "trees around the bill", "runs equal to the bill", "events replayed"
    assert [kind for kind in (*faults, *money, *compared) if not seen.get(kind)] == []
