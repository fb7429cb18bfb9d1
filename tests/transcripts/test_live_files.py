"""Files that grow, shrink, break and vanish while a run is reading them."""

import json
import os
from pathlib import Path

import pytest

from ledger.transcripts import reader
from tests.support.commands import runtab, write
from tests.support.transcripts import answer, grow, priced, prompt, session, subagent


@pytest.fixture
def run(ledger):
    started = ledger.start("r", cost=0)
    started.read(session(answer("a", dollars=1)))
    return started


def checked(run):
    run.check()
    cost = run.status().cost
    return cost.counted, cost.at_least, [flag.reason for flag in cost.unknown]


@pytest.fixture
def lines_read(monkeypatch):
    seen, take = [], reader.Bookmark.take
    monkeypatch.setattr(reader.Bookmark, "take", lambda mark, line, kinds: seen.append(line) or take(mark, line, kinds))
    return seen


def test_an_unchanged_file_is_not_read_and_a_grown_one_only_from_where_it_stopped(run, lines_read):
    assert (checked(run), lines_read, run.status().seq) == ((1, 1, []), [], 3)
    grow(answer("b", dollars=2))
    subagent("x", answer("c", dollars=4))
    assert (checked(run), len(lines_read)) == ((7, 7, []), 2)


def test_a_line_that_is_still_being_written_is_unknown_until_it_is_finished(run):
    text = json.dumps(answer("b", dollars=2))
    for piece, expected in [(text[:50], (1, 1, ["s.jsonl: line 2 is cut or unreadable"])), (text[50:], (3, 3, []))]:
        with open("transcripts/s.jsonl", "a") as file:
            file.write(piece)
        assert checked(run) == expected


@pytest.mark.parametrize(
    "bad", ["{cut", "[]", answer("x", input_tokens=-1), answer("x", input_tokens="9"), {"type": "assistant"}]
)
def test_an_unreadable_line_is_named_and_the_rest_is_a_floor(run, bad):
    grow(bad, answer("b", dollars=2))
    assert checked(run) == (1, 3, ["s.jsonl: line 2 is cut or unreadable"])


def test_a_recorded_cost_never_falls(run):
    session(prompt())
    assert checked(run) == (1, 1, [])
    session(answer("b", dollars=2))
    assert checked(run) == (3, 3, [])
    Path("transcripts/s.jsonl").unlink()
    assert checked(run) == (3, 3, ["s.jsonl: the file is missing"])
    runtab("replay")


def test_a_file_rewritten_at_the_same_size_is_read_again(run):
    session(answer("b", dollars=2))
    assert checked(run) == (3, 3, [])


def test_a_read_past_its_time_limit_is_unknown_and_keeps_its_progress(run, monkeypatch, lines_read):
    grow(*[line for number in range(5) for line in (answer(str(number), dollars=1), prompt("x" * 1_100_000))])
    monkeypatch.setenv("RUNTAB_READ_SECONDS", "0.000001")
    readings = [checked(run) for _ in range(6)]
    assert [floor for _, floor, _ in readings] == [2, 3, 4, 5, 6, 6]
    assert "time limit" in readings[0][2][0] and readings[-1] == (6, 6, []) and len(lines_read) == 10


def test_no_prompt_or_tool_text_reaches_the_ledger_or_the_cache(run, tmp_path):
    grow(prompt("top secret"), answer("b", dollars=1, content=[{"type": "text", "text": "top secret"}]), "{top secret")
    assert checked(run)[1] == 2
    files = [path.name for path in tmp_path.rglob("*") if path.is_file() and b"top secret" in path.read_bytes()]
    assert files == ["s.jsonl"]


def test_a_byte_order_mark_crlf_and_blank_lines_are_ordinary():
    lines = [json.dumps(answer(name, dollars=1, content=[{"text": "a\u2028b"}]), ensure_ascii=False) for name in "ab"]
    assert priced(write("t.jsonl", "\ufeff" + "\r\n\r\n".join(lines))) == (2, [])


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda path: None, "the file is missing"),
        (lambda path: write(path, ""), "it is empty"),
        (lambda path: write(path, '{"name": "package"}\n'), "it is not a Claude Code, Codex or Gemini CLI transcript"),
        (os.mkdir, "the folder has no transcripts"),
        (os.mkfifo, "it is not a regular file"),
    ],
)
def test_what_is_not_a_transcript_is_never_free(make, why):
    make("thing")
    assert priced("thing") == (0, [f"thing: {why}"])
