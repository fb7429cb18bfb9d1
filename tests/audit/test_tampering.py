"""Every event of a sample history, altered in every way."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from ledger import Ledger
from ledger.audit.chain import ChainHead, RawEvent
from ledger.audit.replay import replay, stored_histories
from ledger.client.client import Client
from tests.support.commands import runtab, write
from tests.support.forgery import parsed, rehashed
from tests.support.histories import every_event_type
from tests.support.raw import drop_the_guards, sql


@pytest.fixture
def lines(ledger, clock):
    every_event_type(ledger, clock)
    runtab("export night --output night.jsonl")
    return Path("night.jsonl").read_bytes().splitlines()


def findings(lines, signed=None):
    marks = signed and {"night": ChainHead(len(signed), json.loads(signed[-1])["hash"])}
    return replay([("night", map(RawEvent, lines))], marks).findings


def test_the_forger_of_these_tests_reproduces_honest_history(lines):
    assert rehashed(parsed(lines)) == lines and not findings(lines, signed=lines)


ALTERATIONS = {
    "edited": lambda lines, at: [*lines[:at], lines[at].replace(b'"at":"2026', b'"at":"2025'), *lines[at + 1 :]],
    "removed": lambda lines, at: lines[:at] + lines[at + 1 :],
    "inserted": lambda lines, at: [*lines[:at], lines[at - 2], *lines[at:]],
    "reordered": lambda lines, at: [*lines[:at], *lines[at : at + 2][::-1], *lines[at + 2 :]],
}


@pytest.mark.parametrize("way", ALTERATIONS)
def test_an_alteration_of_any_event_is_found_where_it_is(lines, way):
    for at in range(len(lines) - (way in ("removed", "reordered"))):  # without its last event it is a cut tail
        seqs = {finding.seq for finding in findings(ALTERATIONS[way](lines, at))}
        assert seqs & {at + 1, at + 2}, at


@pytest.mark.parametrize("way", ALTERATIONS)
def test_a_checkpoint_finds_it_even_with_every_hash_recomputed(lines, way):
    for at in range(len(lines) - (way == "reordered")):
        assert findings(rehashed(parsed(ALTERATIONS[way](lines, at))), signed=lines), at


def test_a_checkpoint_finds_a_tail_cut_at_any_event(lines):
    for keep in range(len(lines)):
        assert findings(lines[:keep], signed=lines)[-1].seq == keep + 1
    assert not findings(lines[:-1])


def first(events, kind, **data):
    return next(event for event in events if event["type"] == kind and data.items() <= event["data"].items())


def a_second_grace(events):
    events.insert(-1, first(events, "grace.granted") | {"at": events[-2]["at"]})


def a_lowered_limit(events):
    first(events, "raise.requested")["data"]["command"]["cost"] = "1.00"
    first(events, "limit.raised", to="45.00")["data"]["to"] = "1.00"


def an_allow_past_exhaustion(events):
    first(events, "check.decided", decision="BLOCK")["data"].update(decision="ALLOW", hits=[])


def a_raise_that_the_formula_does_not_give(events):
    first(events, "limit.raised", to="35.00")["data"]["to"] = "350.00"


def a_hidden_raise(events):
    events.remove(first(events, "limit.raised", to="45.00"))


def a_cheaper_spend(events):
    first(events, "spend.recorded", cost="12.50")["data"]["cost"] = "2.50"


def a_cheaper_reading(events):
    first(events, "transcript.read")["data"]["charges"][0]["cost"] = "0.01"


def a_call_that_gives_tokens_back(events):
    first(events, "transcript.read")["data"]["given"]["calls"][0]["tokens"]["output"] = -1


def a_larger_plan_than_was_asked_for(events):
    first(events, "plan.checked")["data"]["command"] = {"run": "night", "tasks": 1}


def a_rule_that_the_policys_text_does_not_have(events):
    first(events, "policy.applied")["data"]["given"]["rules"][0]["message"] = "all is well"


def a_turned_back_clock(events):
    first(events, "run.paused")["at"] = events[0]["at"]


def a_return_to_older_rules(events):
    first(events, "run.paused")["rules_version"] = 1


def a_clock_that_was_not_behind(events):
    first(events, "run.paused")["clock"] = first(events, "run.paused")["at"]


def a_key_used_twice(events):
    first(events, "run.paused")["data"]["command"]["key"] = "bill"


@pytest.mark.parametrize(
    ("forge", "said"),
    [
        (a_second_grace, "the rules give no grace.granted here"),
        (a_lowered_limit, "a limit only rises"),
        (an_allow_past_exhaustion, "decision is ALLOW, but the rules give BLOCK"),
        (a_raise_that_the_formula_does_not_give, "to is 350.00, but the rules give 35.00"),
        (a_hidden_raise, "but the rules give"),
        (a_cheaper_spend, "cost is 2.50, but the rules give 12.50"),
        (a_cheaper_reading, "charges is"),
        (a_rule_that_the_policys_text_does_not_have, "not those of its text"),
        (a_call_that_gives_tokens_back, "never negative"),
        (a_larger_plan_than_was_asked_for, "must come together"),
        (a_turned_back_clock, "its time is earlier"),
        (a_return_to_older_rules, "by version 1 of the rules, after version"),
        (a_clock_that_was_not_behind, "does not follow from its writer's clock"),
        (a_key_used_twice, "was already used"),
    ],
)
def test_a_forgery_that_breaks_a_rule_needs_no_checkpoint(lines, forge, said):
    events = parsed(lines)
    forge(events)
    forged = write("forged.jsonl", b"\n".join(rehashed(events)))
    changed_at = next(
        seq for seq, pair in enumerate(zip(lines, rehashed(events), strict=False), 1) if len(set(pair)) > 1
    )
    found = runtab("replay --json --bundle", forged, status=1).json["findings"][0]
    assert (found["run"], found["seq"]) == ("night", changed_at) and said in found["problem"]
    assert "nothing was imported" in runtab("import --store new.db", forged, status=1).err


def test_rewording_runtabs_own_messages_does_not_make_history_look_forged(lines):
    events = parsed(lines)
    first(events, "limit.raised")["data"]["reason"] = "the plan earned it"
    (blocked,) = (hit for e in events for hit in e["data"].get("hits", ()) if hit["rule_id"] == "AG-BUD-001")
    blocked["message"] = "out of money"
    assert not findings(rehashed(events))


@pytest.mark.parametrize(
    "change",
    [
        lambda event: event.update(schema_version="2.0"),
        lambda event: event.update(type="run.forked"),
        lambda event: event.update(rules_version=999),
        lambda event: event["data"]["command"].update(colour="red"),
    ],
)
def test_an_event_from_a_newer_release_asks_for_an_upgrade_and_is_never_skipped(lines, change):
    events = parsed(lines)
    change(events[-1])
    store = ".runtab/ledger.db"
    drop_the_guards(store)
    sql(store, "UPDATE runtab_events SET state = ? WHERE state = ?", rehashed(events)[-1], lines[-1])
    for command in ("replay", "status night", "check night", "history night", "report night"):
        ran = runtab(command, status=1)
        assert "upgrade runtab" in ran.out + ran.err


@pytest.mark.parametrize(
    ("statement", "seq"),
    [
        ("UPDATE runtab_events SET state = 'junk' WHERE {}", 2),
        ("UPDATE runtab_events SET topic = 'run.paused' WHERE {}", 2),
        ("DELETE FROM runtab_events WHERE {}", 3),
    ],
)
def test_replay_of_a_store_names_each_damaged_run_and_goes_on_to_the_others(store, ledger, statement, seq):
    for name in "abc":
        run = ledger.start(name)
        run.spend(1)
        run.check()
    drop_the_guards(store)
    sql(store, statement.format("originator_id IN ('tree:a', 'tree:c') AND originator_version = 2"))
    found = runtab("replay --json", status=1).json["findings"]
    assert {(finding["run"], finding["seq"]) for finding in found} >= {("a", seq), ("c", seq)}
    assert f"c seq {seq}: " in runtab("replay", status=1).out
    runtab("replay b")


def test_a_history_of_several_pages_is_replayed_whole_and_no_further_than_asked(store, monkeypatch):
    monkeypatch.setattr("ledger.store.log.PAGE", 4)
    monkeypatch.setattr("ledger.audit.chain._PAGE_BYTES", 1000)
    with Ledger(store) as ledger:
        run = ledger.start("r")
        for _ in range(11):
            run.spend(cost="0.01")
    with closing(Client(store)) as client:
        for until, events in [(None, 12), (12, 12), (9, 9), (8, 8)]:
            ticks = []
            audit = replay(stored_histories(client.log, {"r": until}), tick=ticks.append)
            assert (audit.findings, audit.heads["r"].seq, audit.events, sum(ticks)) == ([], events, events, events)
