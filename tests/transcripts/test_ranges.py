"""Gaps whose cost has a bound."""

import shutil
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from ledger.client import observer
from ledger.client.client import Client
from ledger.rules.budget import commands as c
from ledger.rules.budget.events import TranscriptRead
from ledger.rules.budget.gaps import Gap
from tests.support.commands import runtab
from tests.support.needs import shared
from tests.support.other_agents import line, rollout
from tests.support.stored import stored_log, stored_tree
from tests.support.transcripts import HAIKU, WHEN, answer, cost_state, grow, session, subagent, tool_result

MARGIN = Decimal("2.2055")  # of a request: a million tokens at $2 and a thousand at $5, and a tenth for the region


def request(name, at=WHEN, **params):
    return {
        "type": "api-request",
        "sessionId": "s",
        "id": name,
        "timestamp": at,
        "params": {"model": HAIKU, "max_tokens": 1000} | params,
    }


def answered(name, at=WHEN):
    return request(name, at), answer(f"msg_{name}", dollars=1, at=at) | {"requestRef": name}


def retry(status):
    return {"type": "system", "subtype": "api_error", "sessionId": "s", "error": {"status": status}}


def now():
    return datetime.now(UTC).isoformat()


def ends(amounts):
    return Decimal(amounts["at_least"]), amounts["at_most"] and Decimal(amounts["at_most"])


def costed(path):
    return ends(runtab("cost --json", path).json)


def checked():
    runtab("check r", status=None)
    return ends(runtab("status r --json").json["cost"])


def readings():
    return sum(isinstance(each.record.data, TranscriptRead) for each in stored_log().lines("r"))


def read(path, *options):
    runtab("start r --cost 100")
    runtab("read r --transcript", path, *options)
    return checked()


@pytest.mark.parametrize(
    ("name", "least", "most", "words"),
    [
        ("unanswered-request", "0.05", "11.666", "between $0.05 and $11.67"),
        ("codex-unlogged-cache-writes", "0.53", "0.655", "between $0.53 and $0.66"),
    ],
)
def test_a_case_has_its_right_range(name, least, most, words):
    folder, right = shared("cases/ranges") / name, (Decimal(least), Decimal(most))
    for by in ("model", "day", "session", "project", "agent"):
        got = runtab("cost --json --by", by, folder).json
        assert [ends(got), *map(ends, got["rows"])] == [right, right] and not got["known"]
    shown = runtab("cost", folder)
    assert words in shown.out and "unknown" not in shown.out and not shown.err
    assert read(folder) == right
    runtab("check r --runner cron")
    runtab("replay")


def test_a_range_goes_through_the_service(service):
    assert read(session(*answered("a"), request("b"))) == (1, 1 + MARGIN)


@pytest.mark.parametrize(
    ("after", "unanswered"),
    [
        ([retry(529)], 0),
        ([retry(429)], 0),
        ([answer("x", model="<synthetic>") | {"apiErrorStatus": 400}], 0),
        ([retry(502)], 1),
        ([retry(None)], 1),
        ([answer("x", model="<synthetic>")], 1),
        ([request("again")], 2),
    ],
)
def test_only_a_refusal_shows_that_a_request_was_free(after, unanswered):
    assert costed(session(request("a"), *after, *answered("b"))) == (1, 1 + unanswered * MARGIN)


@pytest.mark.parametrize("params", [{"model": "unheard-of"}, {"max_tokens": 0}, {"speed": "warp"}])
def test_nothing_bounds_a_request_with_no_price_or_no_most_output(params):
    path = session(*answered("a"), request("b", **params))
    assert costed(path) == read(path) == (1, None)


def test_a_margin_goes_only_to_its_own_rows():
    session(*answered("a"), request("b", "2026-12-03T10:00:00.000Z", model="claude-sonnet-4-6"))
    for by, own in ("day", "2026-12-03"), ("model", "claude-sonnet-4-6"):
        got = runtab("cost transcripts --json --timezone UTC --by", by).json
        assert {row[by] == own: ends(row) for row in got["rows"]} == {False: (1, 1), True: (0, ends(got)[1] - 1)}
    assert runtab("cost transcripts --json --until 2026-12-02").json["known"]


def test_a_request_in_flight_raises_no_flag_and_writes_no_event():
    assert read(session(*answered("a"), request("b", now()))) == checked() == (1, 1)
    grow(answered("b", now())[1])
    assert checked() == (2, 2)
    assert readings() == 2


@pytest.mark.parametrize("ending", ["its total", "said so"])
def test_once_the_session_has_ended_no_answer_is_awaited(ending):
    path = session(*answered("a"))
    subagent("x", request("b", now()))
    if ending == "its total":
        grow(cost_state(1))
    assert read(path, *["--finished"] * (ending == "said so")) == checked() == (1, 1 + MARGIN)
    assert readings() == 1


def test_an_answer_that_comes_late_ends_the_range():
    assert read(session(request("a"))) == (0, MARGIN)
    grow(answered("a")[1])
    assert checked() == (1, 1)


def test_a_long_lived_client_keeps_the_range_as_the_session_grows():
    read(session(request("a"), *answered("b")))
    client = Client()
    for number in range(3):
        grow(*answered(f"c{number}"))
        for _ in range(2):
            client.execute(c.Check(run="r"))
            assert client.status("r").cost.at_most == 2 + number + MARGIN


def test_a_range_outlasts_its_deleted_file():
    read(session(*answered("a"), request("b"), cost_state(1)))
    shutil.rmtree("transcripts")
    assert checked() == checked() == (1, 1 + MARGIN)
    runtab("replay")


def test_the_calls_beside_a_range_are_spent():
    read(session(*answered("a"), request("b")))
    assert stored_tree("r").counted == 1


def test_the_gateway_accounts_for_the_requests_of_a_session_that_went_through_it():
    runtab("start r --cost 100")
    runtab("spend r --cost 1 --call-id msg_a --session s")
    runtab("read r --transcript", session(*answered("a"), request("b")))
    assert checked() == (1, 1)


def test_a_client_cannot_give_a_gap_a_margin(monkeypatch):
    monkeypatch.setattr(observer, "MOST_GAPS_SENT", -1)
    monkeypatch.setattr(observer, "shortened", lambda gaps: (Gap("unanswered", "s", "little", Decimal("0.01")),))
    assert read(session(answer("a", dollars=1))) == (1, None)


@pytest.mark.parametrize(
    ("model", "more", "most"),
    [("gpt-5.6-sol", {}, "0.625"), ("gpt-5.6-sol", {"cache_write_input_tokens": 0}, "0.5"), ("gpt-5.5", {}, "0.5")],
)
def test_cache_writes_make_a_range_only_if_they_are_billed_and_not_logged(model, more, most):
    used = {"input_tokens": 100_000, "output_tokens": 0} | more
    count = line("event_msg", type="token_count", info={"total_token_usage": used, "last_token_usage": used})
    path = rollout("t", line("turn_context", model=model), count, cli_version="0.144.3")
    assert costed(path) == read(path) == (Decimal("0.5"), Decimal(most))


def test_backfill_records_a_range_once_and_warns_of_nothing():
    path = session(*answered("a"), request("b"))
    first, second = (runtab("backfill --json", path).json for _ in range(2))
    assert (first["unknown"], second["skipped"]) == ([], 1)
    assert ends(runtab("status backfill/s --json").json["cost"]) == (1, 1 + MARGIN)


def test_many_gaps_mark_only_the_rows_that_they_could_belong_to():
    for n in range(60):
        lost = tool_result(status="completed", agentId=f"x{n}")
        session(answer(f"a{n}", dollars=1, session_id=f"s{n}"), lost, path=f"transcripts/s{n}.jsonl")
    for name, at in ("same-time", WHEN), ("later", "2026-12-05T10:00:00.000Z"):
        session(answer(name, dollars=1, session_id=name, at=at), path=f"transcripts/{name}.jsonl")
    got = runtab("cost transcripts --json --by session").json
    assert {row["session"] for row in got["rows"] if row["known"]} == {"same-time", "later"}
    assert len(got["unknown"]) == 60
    assert runtab("cost transcripts --json --since 2026-12-04").json["cost"] == "1.00"


def test_the_gap_of_a_session_with_no_calls_leaves_other_sessions_known():
    session(tool_result(status="completed", agentId="x"))
    session(answer("a", dollars=1, session_id="sound"), path="transcripts/sound.jsonl")
    rows = runtab("cost transcripts --json --by session").json["rows"]
    assert {row["session"]: row["known"] for row in rows} == {"sound": True, "s": False}
