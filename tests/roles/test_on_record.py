"""Every change to a token is an event: in replay, reports, checkpoints and backups."""

import json
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from ledger import InvalidInput, Ledger, Refused
from tests.support.commands import runtab, write
from tests.support.docs import block
from tests.support.forgery import parsed, rehashed
from tests.support.needs import program
from tests.support.raw import sql
from tests.support.releases import released
from tests.support.service import served

GUIDE = "docs/guide/backups.md"


def names(ledger=None):
    return [token.name for token in (ledger or Ledger()).token_list().tokens]


def changes(*more):
    return [(each["change"], each["token"]) for each in runtab("replay --json", *more).json["token_changes"]]


def works(service, secret):
    return {200: True, 401: False}[service.request("/v2/log/position", secret).status]


def follow(containing):
    subprocess.run(["sh", "-ec", block(GUIDE, containing)], check=True)


@pytest.fixture
def bundle(sqlite_store):
    """Of a ledger in which `boss` and `ci` hold, and `gone` was revoked."""
    for line in "boss --role admin", "ci --role runner", "gone --role admin":
        runtab(f"token create {line} --store old.db")
    for line in "token revoke gone", "start r", "export --all --output all.jsonl":
        runtab(f"{line} --store old.db")
    return Path("all.jsonl")


def test_a_token_that_came_and_went_leaves_a_trace(bundle):
    made = [("created", name) for name in ("boss", "ci", "gone")]
    assert changes("--store", "old.db") == changes("--bundle", bundle) == [*made, ("revoked", "gone")]
    assert "revoked gone (admin)" in runtab("replay --store old.db").out
    report = runtab("report --json --store old.db").json
    assert (report["token_changes"][0]["change"], report["summary"]["run_trees"]) == ("revoked", 1)


def test_a_checkpoint_shows_that_a_revocation_was_cut(bundle):
    verifier = runtab("keygen --name example.com/ledger --output key").out.strip()
    write("note", runtab("checkpoint --key-file key --store old.db").out)
    bundle.write_text("".join(line for line in bundle.read_text().splitlines(True) if "token.revoked" not in line))
    assert (
        "checkpoint has 4" in runtab("replay --checkpoint note --verifier", verifier, "--bundle", bundle, status=1).out
    )


@pytest.mark.parametrize(
    ("forge", "finding"),
    [
        (lambda event: event["data"]["tokens"][0].update(role="auditor"), "not what the rules make"),
        (lambda event: event.update(writer="ci", role="runner"), "may not make"),
        (lambda event: event.update(writer="nobody", role="admin"), "expired or was revoked"),
        (lambda event: event.update(type="tokens.adopted") or event["data"].pop("command"), "only by the first"),
    ],
)
def test_replay_decides_each_change_again(bundle, forge, finding):
    events = parsed(bundle.read_bytes().splitlines()[:3])
    forge(events[2])
    bundle.write_bytes(b"\n".join(rehashed(events)))
    assert finding in runtab("replay --bundle", bundle, status=1).out
    assert "nothing was imported" in runtab("import --restore", bundle, status=1).err


def test_replay_finds_a_token_that_was_put_in_with_no_event(bundle):
    copied = "SELECT originator_id, 3, topic, state FROM runtab_events WHERE originator_id = 'token:gone' LIMIT 1"
    sql("old.db", f"INSERT INTO runtab_events {copied}")
    assert "'gone' works" in runtab("replay --store old.db", status=1).out


def test_only_a_restore_activates_tokens(bundle, store):
    assert "--restore" in runtab("import", bundle).out
    assert names() == []
    assert [runtab("import --restore --json", bundle).json["added"] for _ in range(2)] == [4, 0]
    assert names() == ["boss", "ci"]
    runtab("export --all --output again.jsonl")
    assert Path("again.jsonl").read_bytes() == bundle.read_bytes()
    runtab("token revoke boss")
    runtab("import --restore", bundle)
    assert (names(), changes()[-1]) == (["ci"], ("revoked", "boss"))


def test_a_store_with_tokens_of_its_own_takes_the_runs_and_no_restore(bundle):
    runtab("token create ours --role admin")
    assert "tokens of its own" in runtab("import --restore", bundle, status=1).err
    runtab("import", bundle)
    assert (names(), changes(), runtab("status r --json").json["ok"]) == (["ours"], [("created", "ours")], True)


def test_the_service_restores_nothing(team, bundle):
    assert "the store is a service" in team.admin.cli("import --restore", bundle, status=2).err


def test_the_documented_restore_lets_people_in_and_revives_no_token(project):
    with served(str(project / ".runtab/ledger.db")) as service:
        secrets = {name: service.token(name, "admin") for name in ("boss", "before", "after")}
        runtab("start r")
        runtab("token revoke before")
        follow("export --all")
        assert service.command(secrets["boss"], "token_revoke", name="after").status == 200
        service.stop()
        follow("--restore")
        service.start()
        assert [name for name, secret in secrets.items() if works(service, secret)] == ["boss"]
    assert changes()[-1] == ("revoked", "after")


@pytest.mark.parametrize("first", ["the recipe", "the service", "a new token"])
def test_the_tokens_of_the_last_release_are_adopted(sqlite_store, tmp_path, first):
    old = released("79a2a0b", tmp_path)
    lines = "start r", "token create ci --role runner --label team=pay", "token create gone --role admin"
    _, ci, gone, _ = (old(line).stdout.strip() for line in (*lines, "token revoke gone"))
    rows = sql(sqlite_store, "SELECT * FROM runtab_events ORDER BY rowid")
    assert (names(), changes()) == (["ci"], [])
    if first == "the recipe":
        follow("runtab migrate")
    elif first == "a new token":
        runtab("token create new --role auditor")
    with served(sqlite_store) as service:
        assert (works(service, ci), works(service, gone)) == (True, False)
    assert changes() == [("adopted", "ci")] + [("created", "new")] * (first == "a new token")
    assert sql(sqlite_store, "SELECT * FROM runtab_events ORDER BY rowid")[: len(rows)] == rows


def test_the_systemd_unit():
    unit = block(GUIDE, "[Unit]").replace("/usr/local/bin/runtab", shutil.which("runtab"))
    argv = [program("systemd-analyze"), "verify", Path(write("runtab.service", unit)).absolute()]
    checked = subprocess.run(argv, capture_output=True, text=True)
    assert (checked.returncode, "runtab.service" in checked.stderr) == (0, False), checked.stderr


def test_a_persons_labels_change_from_now_on_and_all_their_keys_end_at_once(admin):
    keys = [admin.make("member", user="ana", label={"team": "pay", "site": "oslo"}) for _ in range(2)]
    other, earlier = admin.make("member"), keys[0].start()
    assert admin.cli("token label ana --label team=search --remove site").out.count("team=search") == 2
    owners = [admin.events(run)[0]["data"]["given"]["owner"] for run in (earlier, keys[1].start())]
    assert ["search" in json.dumps(owner) for owner in owners] == [False, True]
    assert ["oslo" in json.dumps(owner) for owner in owners] == [True, False]
    assert admin.cli("token revoke --user ana").out.count("revoked") == 2
    assert [works(admin.service, each.secret) for each in (*keys, other)] == [False, False, True]


def test_python_makes_changes_and_revokes_tokens(store):
    now = datetime.now(UTC)
    ledger = Ledger(clock=lambda: now)
    made = ledger.token_create("jobs", role="runner", may_label=["customer"], expires="1h")
    assert (made.token[:3], made.expires) == ("rt_", now + timedelta(hours=1))
    assert ledger.token_label("jobs", label={"team": "pay"}).tokens[0].labels == {"team": "pay"}
    for wrong in {"label": {"customer": "acme"}}, {"remove": ["taem"]}:
        with pytest.raises(Refused):
            ledger.token_label("jobs", **wrong)
    with pytest.raises(InvalidInput):
        ledger.token_revoke()
    assert (ledger.token_revoke("jobs").tokens, names(ledger)) == (["jobs"], [])
    assert [change for change, _ in changes()] == ["created", "labelled", "revoked"]
