import errno
import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from ledger.agents.registry import formats
from ledger.common import zstd
from ledger.metering import parallel
from ledger.metering.scan import scan, scan_with
from ledger.system.environment import cache_folder
from ledger.transcripts.reader import Bookmark, TranscriptReader
from tests.support import other_agents as other
from tests.support.transcripts import answer, cost_state, grow, priced, prompt, session, subagent, tool_result

FOLDER = Path("transcripts")


@pytest.fixture
def history():
    session(answer("1", dollars=1), tool_result(agentId="a"), tool_result(agentId="lost"), cost_state(9))
    subagent("a", answer("2", dollars=2), "not JSON", prompt("é"))
    session(answer("1", dollars=1), answer("3", dollars=4, session_id="f"), path="transcripts/fork.jsonl")
    session(path="transcripts/empty.jsonl")
    cut = session(answer("4", dollars=8, session_id="c"), path="transcripts/cut.jsonl")
    cut.write_text(cut.read_text() + "{")
    lines = other.line("session_meta", id="x"), other.line("turn_context", model="gpt-5"), other.count(1, 1)
    plain = session(*lines, path="transcripts/rollout-x.jsonl")
    Path(f"{plain}.zst").write_bytes(zstd.compress(plain.read_bytes()))
    plain.unlink()
    (FOLDER / "dangling.jsonl").symlink_to("nowhere")


@pytest.fixture
def taken_here(monkeypatch):
    """The lines that this process parses itself, on three cores that share any amount of work."""
    monkeypatch.setattr(parallel, "BYTES_A_WORKER", 1)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2}, raising=False)
    lines, take = [], Bookmark.take
    monkeypatch.setattr(Bookmark, "take", lambda mark, line, kinds: lines.append(line) or take(mark, line, kinds))
    return lines


def shared_out(meanwhile=lambda: None):
    return scan_with(
        TranscriptReader(formats()),
        [FOLDER],
        ahead=lambda reader, files: parallel.read_ahead(reader, files, meanwhile),
    )


def alone():
    shutil.rmtree(cache_folder(), ignore_errors=True)
    return scan([FOLDER])


def test_workers_find_what_one_process_does(history, taken_here):
    first = shared_out()
    assert scan([FOLDER]) == first  # from the bookmarks that were saved
    assert not taken_here
    grow(answer("5", dollars=16))
    for name in "yz":
        session(answer(name, dollars=32, session_id=name), path=f"transcripts/{name}.jsonl")
    grown = shared_out()
    assert len(taken_here) == 1  # only what was added to a known file
    assert first != grown == alone()
    assert (len(grown.sessions), len(grown.gaps)) == (6, 5)


def test_the_share_of_a_killed_worker_is_still_read(history, taken_here, monkeypatch):
    parent, take = os.getpid(), Bookmark.take

    def fatal(mark, line, kinds):
        if os.getpid() != parent and b"not JSON" in line:
            os.kill(os.getpid(), signal.SIGKILL)
        return take(mark, line, kinds)

    monkeypatch.setattr(Bookmark, "take", fatal)
    found = shared_out()
    assert b"not JSON\n" in taken_here
    assert found == alone()


def test_workers_read_on_while_nobody_takes_what_they_have_found(taken_here, monkeypatch):
    for name in "abcdef":  # each has more calls than a pipe holds
        session(*(answer(f"{name}{n}", session_id=name) for n in range(1500)), path=f"transcripts/{name}.jsonl")
    (begun, note), parse = os.pipe(), TranscriptReader.parse
    monkeypatch.setattr(TranscriptReader, "parse", lambda reader, path: os.write(note, b".") and parse(reader, path))

    def until_every_file_is_begun():
        for _ in range(6):
            assert select.select([begun], [], [], 120)[0] and os.read(begun, 1)

    found = shared_out(until_every_file_is_begun)
    assert not taken_here
    assert found == alone()
    os.close(begun), os.close(note)


def test_no_worker_outlives_a_scan_that_is_interrupted(history, taken_here, monkeypatch):
    workers, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: workers.append(fork()) or workers[-1])
    with pytest.raises(KeyboardInterrupt):
        shared_out(Mock(side_effect=KeyboardInterrupt))
    assert len(workers) == 3
    for pid in workers:
        with pytest.raises(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)


def test_workers_can_begin_before_the_slow_imports():
    code = "import sys, ledger.cli.root, ledger.cli.cost as c; c.registry.formats(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pydantic", "yaml", "genai_prices"} & {*loaded}


def test_a_machine_that_allows_no_more_processes(history, taken_here, monkeypatch):
    def refuse():
        raise OSError(errno.EAGAIN, "no more processes")

    monkeypatch.setattr(os, "fork", refuse)
    assert shared_out() == alone()


def test_a_small_read_stays_in_one_process(history, monkeypatch):
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("it forked"))
    assert shared_out() == alone()


def test_the_cost_of_a_large_folder():
    for name in "abc":
        text = prompt("x" * parallel.BYTES_A_WORKER)
        session(answer(name, dollars=1, session_id=name), text, path=f"transcripts/{name}.jsonl")
    assert priced(FOLDER) == priced(FOLDER) == (3, [])
