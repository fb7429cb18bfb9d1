import pytest

from projections import projector
from projections.schema import TABLES, VIEWS
from tests.support.commands import runtab
from tests.support.histories import every_event_type
from tests.support.raw import sql
from tests.support.stored import stored_log


@pytest.fixture
def tables(store, ledger, clock):
    every_event_type(ledger, clock)
    ledger.cap_set("all", cost=900, per="month", reason="budget")
    runtab("token create ci --role runner")
    path = runtab("rebuild --json").json["path"]
    return lambda query: sql(path, query)


def test_the_tables_and_views_open_in_plain_sqlite(tables):
    empty = {name for name in [*TABLES, *VIEWS] if not tables(f"SELECT * FROM {name}")}
    # Every hold was settled in time, no call went through a gateway, and no run ran away.
    assert empty == {"expiries", "limited_calls", "notices"}
    assert tables("SELECT tree, state, cost_usd, at_least_usd, limit_usd FROM tree_costs") == [
        ("night", "closed", None, 35.2505, 45.0)
    ]
    assert tables("SELECT unit, cost_usd FROM cost_by_unit") == [
        ("work", 25.5005),
        ("plan", 9.5),
        (None, 0.25),
        ("review", None),
    ]
    assert tables("SELECT decision FROM decisions WHERE tool = 'deploy'") == [("REQUIRE_APPROVAL",)]
    ((old, new, who),) = tables("SELECT old, new, who FROM changes WHERE name = 'cost' AND reason LIKE 'reviewed%'")
    assert (old, new) == (35, 45) and who.endswith('claiming to be "ada"')


def test_the_digest_does_not_depend_on_how_catching_up_was_divided(tables, monkeypatch):
    whole = runtab("rebuild --json").json["digest"]
    monkeypatch.setattr(projector, "BATCH", 3)
    assert runtab("rebuild --json").json["digest"] == whole
    runtab("spend night --cost 0")
    assert runtab("rebuild --json").json["digest"] != whole


@pytest.mark.parametrize("afresh", [False, True])
def test_a_query_sees_one_moment_and_holds_up_no_other(tables, afresh):
    projections = projector.Projector(stored_log())

    def query(db):
        before = projector.digest(db)
        runtab("spend night --cost 1")
        assert projections.read(projector.digest, afresh=afresh) != before
        assert projector.digest(db) == before

    projections.read(query)


def test_rows_and_position_move_together(tables, monkeypatch):
    def fail(*_, **__):
        raise KeyboardInterrupt

    before = tables("SELECT count(*) FROM spends")
    runtab("spend night --cost 1")
    with monkeypatch.context() as interrupted:
        interrupted.setattr("sqlite_utils.db.Table.upsert", fail)  # only the position is upserted
        runtab("runs", status=1)
    assert tables("SELECT count(*) FROM spends") == before
    assert "at least $36.25" in runtab("runs").out
