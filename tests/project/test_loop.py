"""The script in docs/loop.md, with a stand-in for the agent."""

import os
import subprocess
from pathlib import Path

import pytest

from ledger import Ledger
from tests.support.commands import runtab, write
from tests.support.docs import block

AGENT = """#!/usr/bin/env python
import os, pathlib, re, subprocess, sys
unit, file = os.environ["RUNTAB_UNIT"], pathlib.Path(re.findall(r"\\S+\\.md", sys.argv[1])[-1])
if unit == "plan":
    file.write_text("- [ ] one\\n- [ ] two\\n\\n## Criteria\\n- [ ] works\\n")
elif unit == "work":
    file.write_text(file.read_text().replace("[ ]", "[x]", 1))
elif os.environ["VERDICT"]:
    file.write_text(os.environ["VERDICT"])
subprocess.run(["runtab", "spend", "--cost", os.environ["A_TASK"] if unit == "work" else "1"], check=True)
"""


def loop(spec, verdict="PASS\n", a_task=1):
    write("agent", AGENT).chmod(0o755)
    env = os.environ | {"AGENT": "./agent", "MERGE": f"touch merged-{spec}", "VERDICT": verdict, "A_TASK": str(a_task)}
    done = subprocess.run(["sh", write("loop.sh", block("docs/loop.md", "runtab start")), spec], env=env, timeout=240)
    assert Path(f"merged-{spec}").exists() == (done.returncode == 0)
    return done.returncode, Ledger().run(f"spec-{spec}").status()


def test_the_loop_in_the_docs_lands_under_the_grace():
    code, status = loop("128", a_task=7)
    assert status.grace and (code, status.state, status.required) == (3, "escalated", {"review": True})
    runtab("raise spec-128 --cost 17 --reason reviewed")
    code, status = loop("128")
    assert (code, status.outcome, status.used.cost) == (0, "landed", 16)


def test_a_second_spec_is_planned_and_worked_on_like_the_first():
    assert [(code, status.used.invocations) for code, status in (loop("1"), loop("2"))] == [(0, 4), (0, 4)]


@pytest.mark.parametrize("verdict", ["FAIL\nThe second criterion does not\nPASS\n", ""])
def test_only_a_review_that_has_just_passed_lets_the_change_land(verdict):
    write("plan-1.md", "- [x] one\n")
    write("review-1.md", "PASS\n")
    code, status = loop("1", verdict)
    assert (code, status.required) == (3, {"review": False})
    assert loop("1")[0] == 0
