import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ledger.metering import costing
from ledger.transcripts import watch
from tests.support import other_agents as other
from tests.support.commands import runtab, write
from tests.support.transcripts import HAIKU, answer, cost_state, session, tool_result

SONNET = "claude-sonnet-4-5"


def claude(name, *lines, folder="t", cwd="/code/shop"):
    return session(*(line | {"sessionId": name, "cwd": cwd} for line in lines), path=f"{folder}/{name}.jsonl")


def call(call_id, dollars, day, **more):
    return answer(call_id, dollars=dollars, at=f"2026-{day}T23:00:00.000Z", **more)


def codex(folder="t"):
    meta = other.line("session_meta", id="x", cwd="/code/api")
    session(meta, other.line("turn_context", model="gpt-5"), other.count(1, 1), path=f"{folder}/rollout-x.jsonl")


def rows(by, options="--timezone UTC t"):
    return {row[by]: row["cost"] for row in runtab(f"cost --json --by {by} {options}").json["rows"]}


@pytest.fixture
def history():
    claude("a", call("1", 1, "11-29"), call("2", 2, "11-30"), cost_state(3.5))
    claude("b", call("3", 4, "12-02"), cwd="/code/blog")
    codex()


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("day", {"2026-11-29": "1.00", "2026-11-30": "2.50", "2026-12-01": "0.125", "2026-12-02": "4.00"}),
        ("week", {"2026-11-23": "1.00", "2026-11-30": "6.625"}),
        ("month", {"2026-11": "3.50", "2026-12": "4.125"}),
        ("session", {"b": "4.00", "a": "3.50", "x": "0.125"}),
        ("project", {"/code/blog": "4.00", "/code/shop": "3.50", "/code/api": "0.125"}),
        ("model", {HAIKU: "7.00", "gpt-5": "0.125", None: "0.50"}),
        ("agent", {"claude-code": "7.50", "codex": "0.125"}),
    ],
)
def test_rows(history, by, expected):
    assert list(rows(by).items()) == list(rows(by).items()) == list(expected.items())  # once more, from the cache


def test_days_and_windows_are_in_the_time_zone(history):
    assert rows("day", "t --timezone Asia/Tokyo --since 2026-12-01 --until 2026-12-01") == {"2026-12-01": "2.50"}
    assert "from 2026-11-29 to 2026-12-02" in runtab("cost t --until 2026-01-01 --timezone UTC").out


def test_the_table_is_dollars(history):
    lines = [line.split() for line in runtab("cost t --by agent").out.splitlines()]
    assert ["codex", "1", "100,000", "0", "0", "0", "$0.12"] in lines
    assert lines[-1] == ["Total", "4", "7,100,000", "0", "0", "0", "$7.62"]


@pytest.mark.parametrize(
    ("by", "marked"),
    [("day", {"2026-12-02"}), ("session", {"b"}), ("agent", {"claude-code"}), ("model", {HAIKU, None})],
)
def test_a_missing_subagent_marks_only_its_own_rows(history, by, marked):
    claude("b", call("3", 4, "12-02"), tool_result(agentId="lost"))
    assert {key for key, cost in rows(by).items() if cost is None} == marked
    assert runtab("cost t --json --until 2026-11-30 --timezone UTC").json["cost"] == "3.50"


def test_a_missing_price_marks_only_its_calls(history):
    claude("b", call("3", 4, "12-02"), call("4", 1, "12-03", model="claude-nobody-9"))
    assert [day for day, cost in rows("day").items() if cost is None] == ["2026-12-03"]
    assert [model for model, cost in rows("model").items() if cost is None] == ["claude-nobody-9"]


def test_an_unreadable_file_marks_every_row(history):
    write("t/junk.jsonl", "?\n")
    assert {cost for by in ("day", "model", "session") for cost in rows(by).values()} == {None}


def test_a_call_with_no_time_is_not_lost_to_a_window():
    claude("a", answer("1", dollars=1, at=None))
    assert rows("day") == {None: "1.00"}
    assert not runtab("cost t --json --since 2026-01-01").json["known"]


@pytest.mark.parametrize("mark", [{}, {"requestSessionId": "parent"}])
def test_copied_calls_belong_to_the_session_that_made_them(mark):
    claude("parent", call("1", 1, "12-01"))
    claude("fork", call("1", 1, "12-01") | mark, call("2", 2, "12-02"))
    assert rows("session") == {"parent": "1.00", "fork": "2.00"}


def test_with_no_path_it_reads_the_usual_folders(monkeypatch):
    assert "~/.codex/sessions" in runtab("cost").out
    assert runtab("cost --json").json["rows"] == []
    home = Path.home()
    claude("a", call("1", 1, "12-01"), folder=home / ".claude/projects/p")
    codex(home / ".codex/archived_sessions")
    (home / ".codex/sessions").mkdir()
    session(other.HEADER, other.message("m"), path=home / ".gemini/tmp/p/chats/session-g.jsonl")
    write(home / ".gemini/tmp/p/tool-outputs/data.jsonl", "{}\n")
    expected = {"claude-code": "1.00", "codex": "0.125", "gemini": "0.003"}
    assert rows("agent", "") == expected
    shutil.move(home, "moved")
    moved = {"CLAUDE_CONFIG_DIR": "none,moved/.claude", "CODEX_HOME": "moved/.codex", "GEMINI_CLI_HOME": "moved"}
    for name, value in moved.items():
        monkeypatch.setenv(name, value)
    assert rows("agent", "") == expected


@pytest.mark.parametrize("options", ["--by year", "--since soon", "--timezone Mars", "--since 1d --until 2d"])
def test_bad_options(options):
    assert runtab(f"cost {options}", status=2).err


def test_files_are_scanned_again_only_after_a_change(monkeypatch):
    def total():
        return runtab("cost t --json").json["cost"]

    scans, scan = [], costing.scan_with
    monkeypatch.setattr(costing, "scan_with", lambda *args, **named: scans.append(1) or scan(*args, **named))
    monkeypatch.setattr(watch, "COARSEST_CLOCK", 0.02)
    changes = [
        (lambda: claude("a", call("a1", 1, "12-01")), "1.00"),
        (lambda: claude("a", call("a1", 1, "12-01"), call("a2", 2, "12-01")), "3.00"),
        (lambda: claude("b", call("b1", 4, "12-01"), folder="t/other"), "7.00"),
        (lambda: claude("agent-x", call("x1", 8, "12-01"), folder="t/a/subagents"), "15.00"),
        (lambda: write(".runtab/settings.yaml", "discounts: {anthropic: 50}"), "7.50"),
        (lambda: shutil.rmtree("t/other"), "5.50"),
    ]
    for done, (change, expected) in enumerate(changes, 1):
        change()
        time.sleep(0.05)  # until a folder's time can be trusted
        assert (total(), total(), len(scans)) == (expected, expected, done)


def test_it_loads_neither_templates_nor_the_projections_database():
    loaded = subprocess.check_output(
        [sys.executable, "-c", "import sys, ledger.cli.cost; print(*sys.modules)"], text=True
    )
    assert not {"jinja2", "sqlite_utils"} & set(loaded.split())
