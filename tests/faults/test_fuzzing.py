"""Every reader, on damaged versions of a good file: no traceback, no hang, and no damage taken for the truth."""

import json
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ledger.config.settings import BASELINE
from ledger.rules.policy.lint import is_faithful
from tests.support.commands import json_lines, runtab, write
from tests.support.histories import every_event_type
from tests.support.other_agents import HEADER, count, line, message
from tests.support.stored import stored_tree
from tests.support.transcripts import answer, cost_state, priced, prompt, session, tool_result

EXAMPLES = settings(max_examples=150, deadline=60_000)
ODD_BYTES = [
    b"\0",
    b"\n",
    b"\xff",
    b'"',
    b"{",
    b"[",
    b"-",
    b": ",
    b"*a",
    b"&a ",
    b"!!x ",
    b"1e999",
    b"9" * 5000,
    b"\\ud800",
]
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1.5,
    1e300,
    10**30,
    "",
    "x",
    "\0",
    "../..",
    "\ud800",
    "x" * 5000,
    [],
    [[]],
    {},
    {"": 0},
]


@st.composite
def torn(draw, data):
    """With a few stretches of bytes dropped or replaced."""
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        gone = draw(st.sampled_from([0, 1, 1, 7, 200, len(data)]))
        data = data[:at] + draw(st.sampled_from(ODD_BYTES) | st.binary(max_size=3)) + data[at + gone :]
    return data


@st.composite
def warped(draw, value):
    """Still JSON, but with one value of the wrong kind, or missing."""
    if not value or not isinstance(value, dict | list) or draw(st.integers(0, 9)) == 9:
        return draw(st.sampled_from(ODD_VALUES))
    value = value.copy()
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value[key] = draw(warped(value[key]))
    if draw(st.integers(0, 19)) == 19:
        del value[key]
    return value


def damaged_lines(lines):
    as_lines = warped(lines).map(lambda value: json_lines(*value if isinstance(value, list) else [value]).encode())
    return as_lines | torn(json_lines(*lines).encode())


COMMANDS = [
    {"op": "start", "run": "child", "parent": "r", "require": ["a"], "label": {"a": "b"}, "spec": "1", "key": "k"},
    {"op": "start", "run": "other", "cost": 5, "policy": "policy.yaml"},
    {"op": "plan", "run": "r", "file": "plan.md", "repo": "app"},
    {"op": "check", "run": "r", "stage": "verify", "estimate_cost": "0.4", "hold": True, "hold_seconds": 5},
    {"op": "spend", "run": "r", "model": "claude-haiku-4-5", "input_tokens": 5, "hold": "h2", "resolves": 1},
    {"op": "read", "run": "r", "transcript": "t.jsonl"},
    {"op": "status", "run": "r", "at": "2026-12-01"},
]


@EXAMPLES
@given(damaged_lines(COMMANDS))
def test_json_lines_get_one_answer_each(data):
    runtab("start r --key first")
    answers = runtab("append", stdin=data, status=None).answers
    assert len(answers) == sum(bool(text.strip()) for text in data.split(b"\n"))
    runtab("replay")


@pytest.fixture
def evidence(ledger, clock):
    every_event_type(ledger, clock)
    runtab("export night --output good.jsonl")
    verifier = runtab("keygen --name a --output key").out
    return Path("good.jsonl").read_bytes(), runtab("checkpoint --key-file key").out.encode(), verifier


@EXAMPLES
@given(st.data())
def test_a_damaged_bundle_never_matches_its_checkpoint(evidence, data):
    bundle, note, verifier = evidence
    bad = write("bad.jsonl", data.draw(torn(bundle)))
    ran = runtab("replay --bundle", bad, "--checkpoint", write("note", note), "--verifier", verifier, status=None)
    assert (ran.status == 0) == (bad.read_bytes().split() == bundle.split())
    runtab("import", bad, status=None)
    runtab("replay")


@EXAMPLES
@given(st.data())
def test_a_damaged_checkpoint_vouches_for_nothing(evidence, data):
    _, note, verifier = evidence
    bad = data.draw(torn(note))
    ran = runtab("replay --checkpoint", write("note", bad), "--verifier", verifier, status=None)
    assert ran.status in (1, 2) or note.partition(b"\n\n")[0] in bad


RULE = {
    "rule_id": "R",
    "verdict": "BLOCK",
    "message": "m",
    "when": {"not": {"any": [{"field": "context.tool", "in": ["a"]}]}},
}


@EXAMPLES
@given(torn(BASELINE.read_bytes()) | warped({"rules": [RULE]}).map(lambda value: json.dumps(value).encode()))
def test_a_policy_that_passes_lint_can_be_put_in_force_and_replayed(data):
    runtab("start r --key first")
    if runtab("policy lint", write("p.yaml", data), status=None).status == 0:
        runtab("policy apply r --policy p.yaml")
        assert runtab("check r --tool a --json", status=None).json["ok"]
        assert is_faithful(stored_tree("r").policy)
    else:
        runtab("policy apply r --policy p.yaml", status=2)


TRANSCRIPTS = {
    "claude": [prompt(), answer("a", dollars=1), tool_result(status="ok"), answer("b", dollars=2), cost_state(1.0)],
    "codex": [line("session_meta", id="t"), line("turn_context", model="gpt-5.4"), count(1, 1), count(2, 3)],
    "gemini": [HEADER, message("a"), {"$set": {"messages": []}}, message("b", toolCalls=[{"name": "ls"}])],
}


def tokens_stated(line):
    """The input tokens that a line of TRANSCRIPTS still states, whatever else has happened to it."""
    match line:
        case (
            {"message": {"usage": {"input_tokens": tokens}}}
            | {"payload": {"info": {"last_token_usage": {"input_tokens": tokens}}}}
            | {"tokens": {"input": tokens}}
        ):
            if type(tokens) is not int or tokens < 0:
                raise ValueError("not a count")
            return tokens
        case {"type": "assistant"} | {"type": "gemini", "model": str()} | {"payload": {"info": dict()}}:
            raise ValueError("an answer that has lost its count")
        case dict():
            return 0
    raise ValueError("not an object")


def share_stated(data, lines):
    """A file that has lost whole calls, or states smaller counts, is an honest one of a cheaper session."""
    try:
        stated = sum(tokens_stated(json.loads(text.decode())) for text in data.split(b"\n") if text.strip())
    except ValueError:
        return 1
    return min(Fraction(stated, sum(map(tokens_stated, lines))), 1)


@pytest.mark.parametrize("agent", TRANSCRIPTS)
@EXAMPLES
@given(st.data())
def test_a_damaged_transcript_is_never_complete_at_a_lower_price(agent, data):
    whole, _ = priced(session(*TRANSCRIPTS[agent], path="good/t.jsonl"))
    bad = write("bad/t.jsonl", data.draw(damaged_lines(TRANSCRIPTS[agent])))
    floor, gaps = priced(bad)
    assert gaps or floor >= Fraction(whole) * share_stated(bad.read_bytes(), TRANSCRIPTS[agent])
    runtab("start r --key first")
    runtab("read r --transcript", bad)
