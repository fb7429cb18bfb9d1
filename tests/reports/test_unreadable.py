"""One tree that cannot be read spoils no other, and is never left out or counted low."""

import json
from hashlib import sha256

import pytest

from ledger.common.errors import TooNew
from ledger.store.log import line_of
from projections import projector
from tests.support.commands import runtab
from tests.support.raw import drop_the_guards, sql

WHERE = "WHERE originator_id = 'tree:b' AND originator_version = ?"


def resealed(line, **changes):
    event = {key: value for key, value in json.loads(line).items() if key != "hash"} | changes
    body = json.dumps(event, separators=(",", ":")).encode()
    return body[:-1] + b',"hash":"%b"}' % sha256(body).hexdigest().encode()


SPOILERS = {
    "newer": (lambda line: resealed(line, type="run.forked"), "upgrade runtab"),
    "damaged": (lambda line: line[:-20], "is damaged"),
    "forged": (lambda line: resealed(line, run="nobody"), "is damaged"),
}


def unknown(at_least):
    return {"known": False, "cost": None, "at_least": at_least, "at_most": None}


def spoil(store, seq, spoiler):
    ((line,),) = sql(store, f"SELECT state FROM runtab_events {WHERE}", seq)
    sql(store, f"UPDATE runtab_events SET state = ? {WHERE}", spoiler(line), seq)
    return line


@pytest.fixture(autouse=True)
def trees(sqlite_store):
    for command in ("start b", "start child --parent b", "spend child --cost 2", "spend b --cost 4", "check b"):
        runtab(command)
    runtab("start a --label team=x")
    runtab("spend a --cost 1 --unit work")
    drop_the_guards(sqlite_store)


@pytest.mark.parametrize(("seq", "floor", "all_floor"), [(1, "0.00", "1.00"), (4, "2.00", "3.00")])
@pytest.mark.parametrize("way", SPOILERS)
def test_it_is_shown_with_an_unknown_cost_and_the_cause(sqlite_store, way, seq, floor, all_floor):
    spoiler, cause = SPOILERS[way]
    spoil(sqlite_store, seq, spoiler)

    runs = {run["run"]: run for run in runtab("runs --json").json["runs"]}
    assert (runs["b"]["state"], runs["b"]["cost"]) == ("unreadable", unknown(floor))
    assert [name for name, run in runs.items() if run["cost"]["known"]] == ["a"]
    assert cause in runs["b"]["unreadable"] and cause in runtab("runs").err

    assert runtab("report a --json").json["summary"]["cost"]["cost"] == "1.00"
    assert cause in runtab("report b", status=1).err and cause in runtab("report child", status=1).err

    fleet = runtab("report --json").json
    assert (fleet["summary"]["cost"], fleet["summary"]["run_trees"]) == (unknown(all_floor), 2)
    ((run, at, reason),) = [row.values() for row in fleet["unknown_costs"]]
    assert (run, at) == ("b", seq) and cause in reason
    assert cause in runtab("report --format html").out


@pytest.mark.parametrize("seq", [1, 4])
def test_every_total_that_it_could_belong_to_is_unknown(sqlite_store, seq):
    spoil(sqlite_store, seq, SPOILERS["newer"][0])
    for scope in ("--label team=x", "--since 2999-01-01"):
        assert not runtab(f"report --json {scope}").json["summary"]["cost"]["known"]
    path = runtab("rebuild --json").json["path"]
    for by, known in [("run", ["a"]), ("unit", []), ("model", []), ("day", [])]:
        rows = runtab("report --json --by", by).json[f"by_{by}"]
        assert rows and [row[by] for row in rows if row["cost"]["known"]] == known
        assert [name for (name,) in sql(path, f"SELECT {by} FROM cost_by_{by} WHERE cost_usd IS NOT NULL")] == known
    assert sql(path, "SELECT state, cost_usd FROM tree_costs WHERE tree = 'b'") == [("unreadable", None)]


def test_the_digest_does_not_depend_on_how_catching_up_was_divided(sqlite_store, monkeypatch):
    spoil(sqlite_store, 4, SPOILERS["newer"][0])
    whole = runtab("rebuild --json").json["digest"]
    monkeypatch.setattr(projector, "BATCH", 1)
    assert runtab("rebuild --json").json["digest"] == whole


def test_a_restored_event_is_counted_again(sqlite_store):
    line = spoil(sqlite_store, 4, SPOILERS["damaged"][0])
    runtab("report b", status=1)
    spoil(sqlite_store, 4, lambda _: line)
    assert runtab("report b --json").json["summary"]["cost"]["cost"] == "6.00"


def test_after_an_upgrade_it_is_read_whole(monkeypatch):
    def older_release(row):
        if (row.originator_id, row.originator_version) == ("tree:b", 4):
            raise TooNew("an event has the type 'spend.recorded'")
        return line_of(row)

    with monkeypatch.context() as before:
        before.setattr(projector, "line_of", older_release)
        before.setattr(projector, "stamp", lambda: 1)
        assert "upgrade runtab" in runtab("report b", status=1).err
    assert runtab("report --json").json["summary"]["cost"]["cost"] == "7.00"
