"""The hook as a thin client. Every process here is real, and is ended by its id."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

import ledger
from ledger import Ledger
from ledger.client.client import Client
from ledger.runners.hook.resident import address
from ledger.runners.hook.session import handle
from tests.runners.test_hook import event, hook, hook_process, status
from tests.runners.test_real_client import CLAUDE, assert_counted_as_the_client_does, client, env  # noqa: F401
from tests.support.commands import runtab, spawn, write
from tests.support.price_lists import published, serving, with_model
from tests.support.transcripts import answer, grow, session


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state[:1] not in ("", "Z")


class Residents:
    def __init__(self):
        self.seen = set()

    def pids(self):
        found = [int(file.read_text()) for file in Path(address.folder()).glob("*.pid")]
        self.seen.update(found)
        return found

    def start(self):
        assert hook_process(event("UserPromptSubmit")) == {}
        (pid,) = self.pids()
        return pid


@pytest.fixture(autouse=True)
def residents(project, monkeypatch):
    monkeypatch.setenv("RUNTAB_RESIDENT", "1")
    monkeypatch.setenv("RUNTAB_HOOK_SECONDS", "100")  # a busy machine must not look like a stuck process
    residents = Residents()
    yield residents
    residents.pids()
    for pid in filter(is_running, residents.seen):
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)


def traced(stdin, **variables):
    """The answer, and the modules that the hook's own process loaded."""
    ran = spawn("hook", stdin=json.dumps(stdin), env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"} | variables)
    return json.loads(ran.out or "{}"), {line.rpartition("|")[2].strip() for line in ran.err.splitlines()}


def served(stdin, **variables):
    said, loaded = traced(stdin, **variables)
    assert "ledger.runners.hook.main" not in loaded
    return said


def test_it_answers_as_the_hook_would_on_either_store(store, residents):
    residents.start()
    session(answer("a", dollars=1))
    assert served(event("PreToolUse", tool_input={"content": "x" * 2_000_000})) == served(event("PostToolUse")) == {}
    grow(answer("b", dollars=20))
    halted = served(event("PreToolUse"))
    assert halted["continue"] is False and halted == hook("PreToolUse")
    runtab("raise s --cost 100 --reason more")
    assert served(event("PreToolUse")) == served(event("Stop")) == {}
    assert (status().used.cost, status().used.steps, status().state) == (21, 2, "paused")
    runtab("replay")


@pytest.mark.quick
def test_it_works_through_the_service(service, residents, monkeypatch):
    monkeypatch.setenv("RUNTAB_STORE", service.url)
    monkeypatch.setenv("RUNTAB_TOKEN", service.token("ci", "runner"))
    residents.start()
    session(answer("a", dollars=1))
    assert served(event("PreToolUse")) == served(event("PreToolUse")) == {}
    assert (status().used.cost, status().used.steps) == (1, 2)
    assert hook_process(event("PreToolUse"), env=os.environ | {"RUNTAB_TOKEN": "wrong"})["continue"] is False


def test_a_tool_call_takes_two_requests_to_the_service(service, monkeypatch):
    """The fleet's simulated agents send the same."""
    remote = Client(service.url, token=service.token("ci", "runner"))
    session(answer("a", dollars=1))
    handle(event("PreToolUse"), None, 100, client_for=lambda run: remote)
    service.stop()
    service.output.unlink()
    service.start()
    grow(answer("b", dollars=1))
    for name in "PreToolUse", "PostToolBatch":
        assert handle(event(name), None, 100, key=name, client_for=lambda run: remote) == {}
    service.stop()
    routes = re.findall(r" (/\S+) 200 ", service.output.read_text())
    assert routes == ["/v2/submit"] * 2


def test_through_the_service_an_unknown_cost_is_told_by_the_end_of_the_tool_call(service):
    remote = Client(service.url, token=service.token("ci", "runner"))
    session(answer("a", dollars=1))
    handle(event("PreToolUse"), None, 100, client_for=lambda run: remote)
    grow(answer("b", model="no-such-model", output_tokens=5))
    told = [handle(event(name), None, 100, client_for=lambda run: remote) for name in ("PreToolUse", "PostToolBatch")]
    assert json.dumps(told).count("the cost is unknown (at least $1.00)") == 1


def test_the_thin_path_imports_next_to_nothing_and_the_socket_is_private(residents, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / ("long" * 50)))
    residents.start()
    _, loaded = traced(event("PreToolUse"))
    assert "ledger.runners.hook.resident.client" in loaded
    assert not loaded & {"json", "socket", "ledger.common.errors", "ledger.runners.hook.main", "pydantic", "msgspec"}
    folder = Path(address.folder())
    assert [path.stat().st_mode & 0o777 for path in (folder, folder / address.name())] == [0o700, 0o600]
    folder.chmod(0o755)
    assert "ledger.runners.hook.main" in traced(event("PreToolUse"))[1] and status().used.steps == 2


def test_each_call_brings_its_own_folder_and_environment(residents, tmp_path):
    residents.start()
    other = tmp_path / "other"
    other.mkdir()
    Ledger().start("named", cost=5)
    assert served(event("PreToolUse"), RUNTAB_RUN="named") == served(event("PreToolUse", cwd=str(other))) == {}
    assert served(event("PreToolUse")) == {}
    assert status("named").used.steps == status().used.steps == Client(folder=other).status("s").used.steps == 1


@pytest.mark.parametrize("replaced", [False, True])
def test_a_warm_worker_notices_that_the_ledger_is_gone(residents, replaced):
    residents.start()
    assert served(event("PreToolUse")) == {}
    shutil.rmtree(".runtab")
    if replaced:
        Ledger().start("another")
    assert "is gone" in hook_process(event("PreToolUse"))["stopReason"]


def test_a_warm_worker_takes_up_a_fetched_price_list(residents):
    residents.start()
    session(answer("a", model="claude-next", input_tokens=1_000_000))
    assert "no price for model claude-next" in served(event("PreToolUse"))["systemMessage"]
    with serving(with_model(published(), "claude-next", input=13, output=15)) as url:
        runtab("prices update --url", url)
    assert "Spent so far: $13.00" in served(event("PreToolUse"))["systemMessage"]


def test_it_still_fails_closed(residents):
    residents.start()
    assert hook_process("not json")["continue"] is False
    assert served(event("PreToolUse")) == {}
    write(".runtab/ledger.db", "not a ledger " * 100)
    assert "not a runtab ledger" in hook_process(event("PreToolUse"))["stopReason"]


def test_a_setting_or_a_variable_turns_it_off(residents):
    assert traced(event("PreToolUse"), RUNTAB_RESIDENT="0")[0] == {}
    settings = write(".runtab/settings.yaml", "hook: {resident: false}")
    assert hook_process(event("PreToolUse")) == {} and not residents.pids()
    settings.unlink()
    residents.start()
    assert "ledger.runners.hook.main" in traced(event("PreToolUse"), RUNTAB_RESIDENT="0")[1]
    write(settings, "hook: {resident: false}")
    assert "ledger.runners.hook.main" in traced(event("PreToolUse"))[1] and status().used.steps == 4


@pytest.mark.parametrize("cause", ["idle", "socket", "folder"])
def test_it_ends_by_itself(residents, monkeypatch, cause):
    monkeypatch.setenv("RUNTAB_RESIDENT_SECONDS", "0.1" if cause == "idle" else "600")
    with subprocess.Popen(["runtab", "hook"], stdin=subprocess.PIPE) as first:
        first.stdin.write(json.dumps(event("PreToolUse")).encode())
        first.stdin.close()
        until(lambda: any(file.stat().st_size for file in Path(address.folder()).glob("*.pid")))
        (pid,) = residents.pids()
    if cause == "socket":
        Path(address.folder(), address.name()).unlink()
    elif cause == "folder":
        shutil.rmtree(address.folder())
    until(lambda: not is_running(pid))


def test_it_gives_way_when_the_code_changes(residents, tmp_path, monkeypatch):
    code = shutil.copytree(Path(ledger.__file__).parent, tmp_path / "code" / "ledger")
    monkeypatch.setenv("PYTHONPATH", str(code.parent))
    old = residents.start()
    assert served(event("PreToolUse")) == {}
    with open(code / "runners" / "hook" / "session.py", "a") as file:
        file.write("\nhandle = lambda *_, **__: {'systemMessage': 'new code'}\n")
    assert hook_process(event("PreToolUse")) == hook_process(event("PreToolUse")) == {"systemMessage": "new code"}
    assert residents.pids() != [old] and served(event("PreToolUse")) == {"systemMessage": "new code"}
    until(lambda: not is_running(old))


@pytest.mark.parametrize("mishap", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_stuck_one_is_replaced(residents, mishap):
    old = residents.start()
    os.kill(old, mishap)
    assert traced(event("PreToolUse"), RUNTAB_HOOK_SECONDS="20")[0] == hook_process(event("PreToolUse")) == {}
    assert residents.pids() != [old] and served(event("PreToolUse")) == {}
    with suppress(ProcessLookupError):
        os.kill(old, signal.SIGCONT)  # it now finds the call that was given up
    until(lambda: not is_running(old))
    assert status().used.steps == 3


def test_a_stuck_worker_is_ended(residents):
    pid = residents.start()
    assert served(event("PreToolUse")) == {}
    worker = int(subprocess.check_output(["pgrep", "-P", str(pid)]))
    os.kill(worker, signal.SIGSTOP)
    assert traced(event("PreToolUse"), RUNTAB_HOOK_SECONDS="20")[0] == {} and status().used.steps == 2
    until(lambda: not is_running(worker))


LOSES_THE_ANSWER = """
import json, marshal, socket, sys
from ledger.runners.hook.session import handle
connection, _ = socket.socket(fileno=int(sys.argv[1])).accept()
text, key, *_ = marshal.load(connection.makefile("rb"))
handle(json.loads(text), None, 20, key=key)
"""


def test_a_call_that_was_recorded_but_not_answered_counts_once():
    os.makedirs(address.folder(), mode=0o700)
    with socket.socket(socket.AF_UNIX) as listener:
        with address.InFolder():
            listener.bind(address.name())
        listener.listen()
        file = listener.fileno()
        with subprocess.Popen([sys.executable, "-c", LOSES_THE_ANSWER, str(file)], pass_fds=[file]) as dying:
            assert hook_process(event("PreToolUse")) == {}
    assert (dying.returncode, status().used.steps) == (0, 1)


def test_a_call_done_again_halts_if_the_money_has_gone_meanwhile():
    assert handle(event("PreToolUse"), None, 20, key="k") == {}
    runtab("spend s --cost 99")
    assert handle(event("PreToolUse"), None, 20, key="k")["continue"] is False and status().used.steps == 1


def test_parallel_hooks_are_served_while_one_call_is_stuck(residents):
    residents.start()
    with socket.socket(socket.AF_UNIX) as stuck, ThreadPoolExecutor(6) as pool:
        with address.InFolder():
            stuck.connect(address.name())
        assert list(pool.map(served, [event("PreToolUse")] * 12)) == [{}] * 12
    assert status().used.steps == 12


def test_claude_code_is_halted_through_it(residents, api, client, env):  # noqa: F811
    write(".runtab/settings.yaml", "budget: {cost: 0.5}")
    runtab("hook install")
    result = client(*CLAUDE, status=0)
    (pid,) = residents.pids()
    assert is_running(pid) and 5 <= api.calls.total() <= 5 + 2 * len(api.calls)
    assert_counted_as_the_client_does(result["session_id"], result, api)
    assert status(result["session_id"]).state == "escalated"
    runtab("replay")
