"""Histories with every hash in order, in which a cap was cheated."""

from pathlib import Path

import pytest

from ledger.rules.caps.events import CAPS, CARRY_EVERY
from tests.support.commands import runtab, write
from tests.support.forgery import parsed, rehashed
from tests.support.raw import drop_the_guards, sql


def exported():
    runtab("export --all --output all.jsonl")
    histories = {}
    for event in parsed(Path("all.jsonl").read_bytes().splitlines()):
        histories.setdefault(event["tree"], []).append(event)
    return histories


def bundled(histories):
    return write("forged.jsonl", b"".join(line + b"\n" for each in histories.values() for line in rehashed(each)))


def found(*words):
    findings = runtab("replay --json", *words, status=1).json["findings"]
    return "\n".join(f"{each['run']} {each['seq']}: {each['problem']}" for each in findings)


def story(ledger, caps, **check):
    """`a` spends $4 before the cap of $10 is set, and $6 after. `b` is allowed in between, and then blocked."""
    a, b = ledger.start("a"), ledger.start("b")
    a.spend(4)
    caps.set("team", 10)
    b.check(**check)
    a.spend(6)
    b.check(**check)
    return exported()


@pytest.fixture
def honest(ledger, caps):
    return story(ledger, caps, estimate_cost=1)


@pytest.fixture
def unposted(ledger, caps):
    return story(ledger, caps)


def understate_a_balance(histories):
    histories["b"][1]["data"]["given"][0]["at_least"] = "1.00"


def understate_the_opening(histories):
    understate_a_balance(histories)
    (period,) = histories[CAPS][0]["data"]["opening"]["team"]["periods"].values()
    period[""][0] = "1.00"
    allow_on(histories, "7.00")


def leave_a_spend_out(histories):
    del histories[CAPS][2]
    allow_on(histories, "4.00")


def post_less_than_was_spent(histories):
    histories[CAPS][2]["data"]["posting"]["spent"][0][1] = "1.00"
    allow_on(histories, "5.00")


def post_a_spend_to_another_day(histories):
    histories[CAPS][2]["data"]["posting"]["spent"][0][0] = "2026-11-30T22:00:00Z"
    allow_on(histories, "4.00")


def post_a_spend_to_another_allowance(histories):
    histories[CAPS][2]["data"]["under"]["team"] = "nobody"
    allow_on(histories, "4.00")


def leave_a_tree_out_of_the_opening(histories):
    del histories[CAPS][0]["data"]["heads"]["a"]


def delete_a_tree(histories):
    del histories["a"]


def allow_on(histories, balance):
    allowed, blocked = (event["data"] for event in histories["b"][1:])
    blocked["given"][0]["at_least"] = balance
    histories["b"][2]["data"] = allowed | {"given": blocked["given"]}


def allow_past_the_cap(histories):
    allow_on(histories, "10.00")


def allow_on_an_extension_that_nobody_gave(histories):
    allow_past_the_cap(histories)
    histories["b"][2]["data"]["given"][0]["amount"] = "20.00"


def allow_as_if_there_were_no_cap(histories):
    allow_past_the_cap(histories)
    del histories["b"][2]["data"]["given"]


def allow_and_post_nothing(histories):
    allow_as_if_there_were_no_cap(histories)
    del histories[CAPS][3]


FORGERIES = {
    understate_a_balance: "b 2: the caps' balances that it records are not those that the spends give",
    understate_the_opening: "caps 1: its opening balance is not what the trees had spent",
    leave_a_spend_out: "a 3: it is under cap 'team', but was left out of it",
    post_less_than_was_spent: "a 3: what was posted to its caps is not what it spent",
    post_a_spend_to_another_day: "a 3: what was posted to its caps is not what it spent",
    post_a_spend_to_another_allowance: "a 3: what was posted to its caps is not what it spent",
    leave_a_tree_out_of_the_opening: "a 2: it is under cap 'team', but was left out of it",
    delete_a_tree: "postings of 'a', but that tree is missing",
    allow_past_the_cap: "b 3: decision is ALLOW, but the rules give BLOCK",
    allow_on_an_extension_that_nobody_gave: "b 3: the caps' balances that it records are not",
    allow_as_if_there_were_no_cap: "b 3: the caps' balances that it records are not",
    allow_and_post_nothing: "b 3: it is under cap 'team', but was left out of it",
}


def test_the_forger_reproduces_honest_history(honest):
    assert bundled(honest).read_bytes() == Path("all.jsonl").read_bytes()
    assert "as stated" not in runtab("replay --bundle forged.jsonl").out


@pytest.mark.parametrize("forge", FORGERIES)
def test_replay_finds_it_and_import_refuses_it(honest, forge):
    forge(honest)
    assert FORGERIES[forge] in found("--bundle", bundled(honest))
    runtab("import forged.jsonl --store new.db", status=1)


def test_a_check_with_no_estimate_is_not_posted_and_is_proved_all_the_same(unposted):
    assert [event["data"]["posting"]["tree"] for event in unposted[CAPS][1:]] == ["a"]
    assert "as stated" not in runtab("replay").out


def put_off_the_reset(histories):
    histories["b"][1]["data"]["given"][0]["resets"] = "2030-01-01T00:00:00Z"


@pytest.mark.parametrize(
    "forge",
    [understate_a_balance, put_off_the_reset, allow_on_an_extension_that_nobody_gave, allow_as_if_there_were_no_cap],
)
def test_such_a_check_cannot_show_a_balance_that_the_cap_never_had(unposted, forge):
    forge(unposted)
    assert "the caps' balances that it records are not" in found("--bundle", bundled(unposted))


@pytest.mark.parametrize("balance", ["1.00", "7.00"])
def test_nor_one_from_before_its_trees_last_spend_or_after_its_next(ledger, caps, balance):
    caps.set("team", 10)
    run = ledger.start("r")
    run.spend(1)
    run.spend(2)
    run.check()
    run.spend(4)
    histories = exported()
    histories["r"][3]["data"]["given"][0]["at_least"] = balance
    assert "r 4: the caps' balances that it records are not" in found("--bundle", bundled(histories))


@pytest.mark.parametrize("forge", [understate_a_balance, leave_a_spend_out, allow_past_the_cap])
def test_replay_finds_it_in_the_store(store, honest, forge):
    forge(honest)
    drop_the_guards(store)
    sql(store, "DELETE FROM runtab_events WHERE originator_id IN (?, ?)", f"tree:{CAPS}", "tree:b")
    for tree in (CAPS, "b"):
        for seq, (event, line) in enumerate(zip(honest[tree], rehashed(honest[tree]), strict=True), 1):
            insert = "INSERT INTO runtab_events (originator_id, originator_version, topic, state) VALUES (?, ?, ?, ?)"
            sql(store, insert, f"tree:{tree}", seq, event["type"], line)
    assert FORGERIES[forge] in found()


def test_replay_finds_a_balance_understated_as_it_is_carried_forward(ledger, caps):
    caps.set("team", 10)
    run = ledger.start("r")
    for _ in range(CARRY_EVERY):
        run.spend("0.01")
    histories = exported()
    (period,) = histories[CAPS][CARRY_EVERY - 1]["data"]["accounts"]["team"]["periods"].values()
    period[""][0] = "1.00"
    assert "carries forward are not the sum" in found("--bundle", bundled(histories))


def test_without_the_caps_history_nothing_is_claimed_of_the_balances_and_a_checkpoint_misses_it(honest):
    verifier = runtab("keygen --name a --output key").out.strip()
    write("note", runtab("checkpoint --key-file key").out)
    del honest[CAPS]
    assert "Took 2 figures as stated" in runtab("replay --bundle", bundled(honest)).out
    assert "caps 1: the checkpoint has 4" in found("--bundle=forged.jsonl", "--checkpoint=note", "--verifier", verifier)
