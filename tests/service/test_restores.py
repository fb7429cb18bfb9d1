"""The store is put back to an older backup under a real server."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from ledger import Ledger, StoreError
from ledger.client import connection
from tests.support.commands import runtab, write
from tests.support.restoring import back_up
from tests.support.service import served

REFUSAL = "`runtab lost --cost USD --reason TEXT"


@pytest.fixture
def service(store):
    with served(store) as running:
        running.admin, running.runner = running.token("admin", "admin"), running.token("ci", "runner")
        runtab("cap set team --cost 10 --per month --reason budget")
        do(running, "start", run="r")
        do(running, "spend", run="r", cost="0.99")
        yield running


def do(service, op, token=None, /, **options):
    answer = service.command(token or service.runner, op, **options)
    assert answer.status == 200, answer.body
    return answer.json


def refuses(service):
    answer = service.command(service.runner, "check", run="r")
    return answer.status == 503 and REFUSAL in answer.json["error"]


def cap(name="team"):
    (found,) = Ledger().cap_list(name).caps
    return found


def lose(service, cost="0.94"):
    restore = back_up(service.store)
    do(service, "spend", run="r", cost=cost)
    restore()


def test_a_loss_that_was_stated_before_the_start_is_not_asked_for_again(service):
    restore = back_up(service.store)
    do(service, "spend", run="r", cost="0.94")
    service.stop()
    restore()
    runtab("lost --cost 0.94 --reason restored")
    service.start()
    assert do(service, "check", run="r")["decision"] == "ALLOW"
    assert REFUSAL not in service.output.read_text()


@pytest.mark.parametrize("stopped", [False, True])
def test_it_refuses_until_an_admin_says_what_was_lost(service, stopped):
    leaked = service.token("leaked", "admin")
    restore = back_up(service.store)
    do(service, "token_revoke", service.admin, name="leaked")
    do(service, "spend", run="r", cost="0.94")
    if stopped:
        service.process.kill()
        service.process.wait()
    restore()
    for _ in range(8):  # the store grows past where it was
        runtab("spend r --steps 1")
    if stopped:
        service.start()
    assert refuses(service) and service.command(leaked, "cap_list").status == 503
    assert service.store not in service.command(leaked, "cap_list").json["error"]
    assert f"{REFUSAL} --store " in service.output.read_text()

    stated = runtab("lost --cost 0.94 --reason 'disk failed' --by ana --json").json
    assert do(service, "check", run="r")["decision"] == "ALLOW"
    assert (cap().at_least, cap().at_most, stated["caps"]) == (Decimal("1.93"), Decimal("1.93"), ["team"])
    assert service.command(leaked, "cap_list").status == 401
    assert [token["name"] for token in do(service, "token_list", service.admin)["tokens"]] == ["admin", "ci"]
    runtab("export", stated["run"], "--output", "statement.jsonl")
    first = json.loads(Path("statement.jsonl").read_text().splitlines()[0])["data"]["command"]
    assert (first["by"], first["label"]) == ("ana", {"lost": "disk failed"})
    runtab("replay")
    service.stop()
    service.start()
    assert not refuses(service)


def test_a_client_does_not_take_the_refusal_for_a_wrong_address(service, monkeypatch):
    lose(service)
    assert refuses(service)
    monkeypatch.setattr(connection, "back_off", lambda *_: iter([3600]))  # so it has no time to try again
    with pytest.raises(StoreError, match=f"^{service.url} is unavailable: the store lacks history"):
        Ledger(service.url, token=service.runner).run("r").check()


def test_an_earlier_statement_does_not_answer_for_a_later_loss(service):
    lose(service)
    runtab("lost --cost 0.94 --reason first")
    lose(service)
    assert refuses(service)
    service.stop()
    service.start()
    assert refuses(service)
    runtab("lost --unknown-cost --reason second")
    assert not refuses(service) and (cap().at_least, cap().at_most) == (Decimal("1.93"), None)


def test_what_others_wrote_to_the_store_counts_as_seen(service):
    leaked = service.token("leaked", "admin")
    restore = back_up(service.store)
    runtab("token revoke leaked")
    assert service.command(leaked, "cap_list").status == 401
    restore()
    assert refuses(service)
    runtab("lost --cost 0 --reason restored")
    assert service.command(leaked, "cap_list").status == 401


def test_a_hold_from_the_lost_history_settles_no_other_and_its_spend_counts(service):
    restore, ask = back_up(service.store), {"run": "r", "hold": True, "estimate_cost": 2}
    old = do(service, "check", **ask)
    restore()
    runtab("lost --cost 0 --reason restored")
    new = do(service, "check", **ask)
    assert new["seq"] == old["seq"] and new["hold"] != old["hold"]
    assert service.command(service.runner, "release", run="r", hold=old["hold"]).status == 409
    for is_repeat in False, True:
        assert do(service, "spend", run="r", hold=old["hold"], cost=1, key="k")["repeat"] is is_repeat
    assert (cap().at_least, cap().held) == (Decimal("1.99"), 2)
    do(service, "spend", run="r", hold=new["hold"], cost=1)
    assert service.command(service.runner, "spend", run="r", hold=new["hold"], cost=1).status == 409
    assert (cap().at_least, cap().held) == (Decimal("2.99"), 0)
    runtab("replay")


def test_a_run_that_was_lost_can_be_started_again(service):
    restore = back_up(service.store)
    do(service, "start", run="later")
    restore()
    runtab("lost --cost 0 --reason restored")
    assert do(service, "start", run="later")["seq"] == 1


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_one_statement_lets_the_servers_of_two_machines_go_on(service, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("another-machine").absolute()))
    with served(service.store) as second:
        second.runner, restore = service.runner, back_up(service.store)
        for each in service, second:
            do(each, "spend", run="r", cost="0.47")
        restore()
        assert refuses(service) and refuses(second)
        runtab("lost --cost 0.94 --reason restored")
        assert [do(each, "check", run="r")["caps"][0]["at_least"] for each in (service, second)] == ["1.93"] * 2


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
class TestOnOneBackEnd:
    def test_no_token_can_make_the_statement(self, service, monkeypatch):
        lose(service)
        monkeypatch.setenv("RUNTAB_TOKEN", service.admin)
        assert "server's machine" in runtab("lost --cost 0 --reason r --store", service.url, status=1).err
        assert refuses(service)

    def test_the_money_is_not_left_outside_a_cap_that_goes_by_owner(self, service):
        runtab("cap set each --cost 5 --per month --each user --reason budget")
        lose(service)
        assert "(each)" in runtab("lost --cost 0.94 --reason r", status=1).err and refuses(service)
        runtab("lost --cost 0.5 --reason r --user ci")
        runtab("lost --cost 0.44 --reason r --run r")
        assert (cap("each").value, cap("each").at_least) == ("ci", Decimal("1.93"))
        assert do(service, "status", run="r")["cost"]["at_least"] == "1.43"
        runtab("replay")

    def test_putting_the_right_store_back_needs_no_statement(self, service):
        older = back_up(service.store)
        do(service, "spend", run="r", cost=1)
        newer = back_up(service.store)
        older()
        assert refuses(service)
        newer()
        assert do(service, "status", run="r")["cost"]["at_least"] == "1.99"

    @pytest.mark.parametrize("is_whole", [False, True])
    def test_a_new_file_from_a_bundle_is_behind_only_if_the_bundle_was(self, service, is_whole):
        runtab("export --all --output all.jsonl")
        if not is_whole:
            do(service, "spend", run="r", cost=1)
        service.stop()
        for file in Path().glob("ledger.db"), Path().glob("ledger.db-[ws]*"):
            [each.unlink() for each in file]
        runtab("import all.jsonl")
        service.runner = service.token("ci", "runner")
        service.start()
        assert refuses(service) is not is_whole

    def test_a_server_that_cannot_keep_its_mark_warns_and_still_notices(self, service, monkeypatch):
        service.stop()
        monkeypatch.setenv("XDG_STATE_HOME", str(write("a-file", "").absolute()))
        service.start()
        lose(service)
        assert refuses(service) and service.output.read_text().count("would go unnoticed") == 1

    def test_a_client_that_saw_more_flags_only_its_own_tree(self, service):
        run, other = Ledger(service.url, token=service.runner).run("r"), do(service, "start", run="other")
        restore = back_up(service.store)
        run.spend(1)
        restore()
        runtab("lost --cost 1 --reason restored")
        run.check()
        run.check()
        assert len(run.status().cost.unknown) == 1 and do(service, "status", run=other["run"])["cost"]["known"]

    def test_a_false_claim_stops_nothing_and_flags_no_tree_that_the_token_cannot_spend_in(self, service):
        def claim(token, seq=10**6, **command):
            body = [{"command": command, "files": [], "host": "h", "head": {"seq": seq, "hash": "a" * 64}}]
            answer = service.request("/v2/submit", token, json.dumps(body))
            return answer.json[0]["status"] if answer.status == 200 else answer.status

        do(service, "start", run="own")
        agent = service.token("agent", "agent", run="own")
        assert claim(agent, op="check", run="r") == 403
        assert claim(service.token("boss", "approver"), op="raise", run="r", cost=200, reason="more") == 200
        assert claim(agent, 10**30, op="check", run="own") == 400
        assert [claim(agent, op="check", run="own") for _ in range(2)] == [200, 200]
        assert len(do(service, "status", run="own")["cost"]["unknown"]) == 1
        assert do(service, "status", run="r")["cost"]["known"]
        assert do(service, "check", run="r", hold=True, estimate_cost=1)["hold"][1:].isdecimal()
