"""A subscription's quota: what stops a run, what lets it go on, and where the readings come from."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from ledger.agents.codex.quota import in_rollout
from ledger.client.client import Client
from ledger.providers.registry import APIS
from ledger.rules.budget.commands import Check, Quota, Start
from tests.support.clock import Clock
from tests.support.commands import runtab, write
from tests.support.stored import stored_log

RESET = 1_800_000_000
AT_RESET = datetime.fromtimestamp(RESET, UTC)


def soon(**duration):
    return (datetime.now(UTC) + timedelta(**duration)).isoformat()


def see(used, window="week", run="night", resets=None):
    runtab(f"quota {run} --window {window} --used {used} --resets {resets or soon(hours=4)}")


def test_a_run_stops_at_its_quota_and_goes_on_after_a_raise():
    assert "has not been seen yet" in runtab("start night --quota 80%").out
    assert "not seen; the run stops at 80%" in runtab("status night").out
    see(79)
    see(100, "five_hour")
    runtab("check night")
    see(80)
    refused = runtab("check night", status=3).out
    assert "the weekly quota is 80% used" in refused and "runtab raise night --quota 90" in refused
    assert "already 80" in runtab("raise night --quota 70 --reason less", status=1).err
    runtab("raise night --quota 90 --reason more")
    runtab("check night")
    quota = runtab("status night --json").json["quota"]
    assert (quota["limit"], quota["week"]["used"], quota["five_hour"]["used"]) == (90, 80, 100)
    assert "quota, to 90%" in runtab("history night").out
    runtab("replay")


def test_a_reading_ends_at_its_reset_and_a_wrong_reset_within_one_window():
    client = Client(clock=(clock := Clock()))
    client.execute(Start(run="night", quota=80, minutes=0))
    for resets, lasts in (timedelta(hours=3),) * 2, (timedelta(days=900), timedelta(days=7, hours=1)):
        client.execute(Quota(run="night", window="week", used=95, resets=clock.now + resets))
        clock.wait(seconds=lasts.total_seconds() - 1)
        assert client.execute(Check(run="night")).rules == ["QUOTA-001"]
        clock.wait(seconds=1)
        assert client.execute(Check(run="night")).allowed
    checks = [line.record.data for line in stored_log().lines("night") if line.record.type == "check.decided"]
    assert [[each.used for each in check.quota] for check in checks] == [[95], [], [95], []]
    runtab("replay")


def test_an_agent_cannot_get_past_it():
    runtab("start night --quota 80")
    runtab("plan night --tasks 1")
    runtab("progress night --done 1")
    see(85)
    see(0, resets=soon(days=6))
    see(100, resets=soon(seconds=-1))
    runtab("start own --parent night --quota 0", status=1)
    runtab("start child --parent night")
    write("empty.yaml", "rules: []")
    runtab("policy apply night --policy empty.yaml")
    for line in "check night", "check child", "check night --stage verify", "check night --underway":
        assert runtab(line, "--json", status=3).json["rules"] == ["QUOTA-001"]


def test_the_settings_give_a_quota_and_a_run_that_has_none_refuses_to_seem_to():
    write(".runtab/settings.yaml", "quota: 60%")
    runtab("start night")
    runtab("start free --quota 0")
    assert [runtab("status --json", run).json["quota"]["limit"] for run in ("night", "free")] == [60, None]
    assert "name a new run" in runtab("exec free --quota 50 -- true", status=1).err


@pytest.mark.parametrize("text", ["0.8", "101", "-1", "most"])
def test_a_quota_is_a_whole_percentage(text):
    assert "whole percentage" in runtab(f"start night --quota={text}", status=2).err


def test_a_rule_reads_a_window_which_is_null_until_it_is_seen():
    when = "{field: derived.quota.five_hour_pct_used, gte: 50}"
    write(".runtab/policy.yaml", f"rules: [{{rule_id: MINE, when: {when}, verdict: BLOCK, message: later}}]")
    runtab("start night")
    see(99)
    runtab("check night")
    see(50, "five_hour")
    assert "derived.quota.five_hour_pct_used = 50" in runtab("check night --explain", status=3).out


def test_the_status_line_records_each_change_once(project):
    runtab("start session --quota 80")
    week = {"used_percentage": 81.5, "resets_at": int(datetime.now(UTC).timestamp()) + 9000}
    given = {"session_id": "session", "cwd": str(project), "rate_limits": {"seven_day": week, "five_hour": None}}
    for _ in range(2):
        runtab("status --line", stdin=json.dumps(given))
    status = runtab("status session --json").json
    assert (status["seq"], status["quota"]["week"]["used"], status["quota"]["five_hour"]) == (2, 81, None)


@pytest.mark.parametrize(("text", "used"), [("0.29", 29), ("1.04", 100), ("nan", None), ("-1", None), ("1e999", None)])
def test_anthropics_headers(text, used):
    headers = {"anthropic-ratelimit-unified-7d-utilization": text, "anthropic-ratelimit-unified-7d-reset": str(RESET)}
    assert APIS["anthropic"].quota(headers) == ((("week", used, AT_RESET),) if used else ())


def test_codex_names_its_windows_by_their_length(tmp_path):
    figures = {"used-percent": "42.5", "window-minutes": "10080", "reset-at": str(RESET)}
    expected = (("week", 42, AT_RESET),)
    assert APIS["openai"].quota({f"x-codex-primary-{name}": text for name, text in figures.items()}) == expected

    def line(used, **more):
        limits = {"primary": {"used_percent": used, "window_minutes": 10080, "resets_at": RESET}, "secondary": None}
        return json.dumps({"type": "event_msg", "payload": {"type": "token_count", "rate_limits": limits | more}})

    rollout = tmp_path / "rollout.jsonl"
    rollout.write_text("\n".join([line(41), line(42.5), line(99, limit_id="one_model"), line(43)[:-9]]))
    assert in_rollout(str(rollout)) == expected
