"""The command in docs/guide/night.md, at a terminal, with stand-ins for the programs that it names."""

import os
from pathlib import Path

import pexpect
import pytest

from tests.support.commands import runtab, write
from tests.support.docs import block
from tests.support.keyboard import COLUMNS, ROWS, Keyboard

TASKS = "specs/001-search/tasks.md"
CLAUDE = f"""#!/bin/sh
trap 'exit 0' INT  # as Claude Code does
runtab spend --cost 2 > /dev/null
case "$*" in *"Review the work"*) echo PASS; exit ;; esac
echo $$ > ../pid
until [ -f ../go ]; do sleep 0.1; done
echo '- [x] Add the endpoint' > {TASKS}
"""


@pytest.fixture
def keyboard(monkeypatch):
    for name, text in {"claude": CLAUDE, "make": "#!/bin/sh\n", "gh": "#!/bin/sh\ntouch ../merged\n"}.items():
        write(f"../bin/{name}", text).chmod(0o755)
    write(TASKS, "- [ ] Add the endpoint\n")
    monkeypatch.setenv("PATH", str(Path("../bin").resolve()), prepend=os.pathsep)
    env = os.environ | {"TERM": "xterm", "PS1": "$ "}
    with pexpect.spawn("bash", ["--norc"], env=env, dimensions=(ROWS, COLUMNS)) as shell:
        keyboard = Keyboard(shell)
        shell.sendline(block("docs/guide/night.md", "--land").strip() + " --interval 0.2")
        keyboard.sees("0/1 tasks $2.00 of $15.00")
        keyboard.until(Path("../pid").exists)
        yield keyboard
    runtab("replay")


def test_it_shows_its_progress_and_lands(keyboard):
    assert "at most $72.00" in keyboard.screen and "To allow more" in keyboard.screen
    write("../go", "")
    keyboard.sees("Waits nothing")
    assert "✓ Add the endpoint: done" in keyboard.screen and "specs-001-search: closed, landed" in keyboard.screen
    assert "░" not in keyboard.screen and Path("../merged").exists()
    tasks = runtab("report specs-001-search --by task --json").json["by_task"]
    assert {row["task"]: row["cost"]["cost"] for row in tasks} == {"Add the endpoint": "2.00", "(verification)": "2.00"}


def test_ctrl_z_stops_the_agent_too_and_ctrl_c_ends_the_loop(keyboard):
    def is_stopped():
        return os.popen(f"ps -o stat= -p {Path('../pid').read_text()}").read().startswith("T")

    keyboard.process.sendcontrol("z")
    keyboard.until(is_stopped)
    keyboard.sees("Stopped")
    keyboard.process.sendline("fg; echo status $?")
    keyboard.until(lambda: not is_stopped())
    keyboard.process.sendcontrol("c")
    keyboard.sees("status 130")
    assert "Add the endpoint: interrupted" in keyboard.screen
    assert runtab("status specs-001-search --json").json["used"]["invocations"] == 1
