import os
import subprocess
from base64 import b64decode, b64encode
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger.audit import signed_note
from ledger.common.errors import Refused
from tests.support.commands import runtab, write
from tests.support.needs import missing, program
from tests.support.raw import drop_the_guards, sql


@pytest.fixture
def verifier(store):
    for command in ("start a", "spend a --cost 1", "start 'b c'"):
        runtab(command)
    key = runtab("keygen --name example.com/ledger --output key").out.strip()
    write("note", runtab("checkpoint --key-file key").out)
    return key


def against(verifier, *words, note="note", status=0):
    return runtab("replay --checkpoint", note, "--verifier", verifier, *words, status=status)


def test_replay_says_which_it_showed(verifier):
    runtab("spend a --cost 1")
    assert "Self-consistent only" in runtab("replay").out and "Matches" not in runtab("replay").out
    assert against(verifier).out.splitlines()[1:] == [
        "Matches the signed checkpoint:",
        "  a up to seq 2 of 3",
        "  b c up to seq 1 of 1",
        "Self-consistent only: 1 event that the checkpoint does not cover.",
    ]


@pytest.mark.parametrize(("gone", "seq"), [("originator_version = 2", 2), ("originator_id IN ('tree:a', 'run:a')", 1)])
def test_only_a_checkpoint_shows_a_cut_tail_or_a_deleted_run(store, verifier, gone, seq):
    drop_the_guards(store)
    sql(store, f"DELETE FROM runtab_events WHERE {gone}")
    assert runtab("replay --json").json["shown"] == "self-consistent"
    for scope in ([], ["a"]):
        (finding,) = against(verifier, "--json", *scope, status=1).json["findings"]
        assert (finding["run"], finding["seq"]) == ("a", seq)


def test_one_trees_checkpoint_vouches_for_its_bundle_and_for_no_other(verifier):
    write("a.note", runtab("checkpoint a --key-file key").out)
    runtab("export a --output a.jsonl")
    assert against(verifier, "--json", "--bundle", "a.jsonl", note="a.note").json["matched"] == {"a": 2}
    assert against(verifier, "a", "--json", "--bundle", "a.jsonl").json["matched"] == {"a": 2}
    assert "about none of it" in against(verifier, "b c", note="a.note", status=1).err


def test_an_empty_verifier_is_refused_and_does_not_skip_the_checkpoint(verifier):
    assert "--verifier is empty" in against("", status=2).err


def test_a_changed_note_or_another_key_is_refused(verifier):
    changed = write("changed", Path("note").read_text().replace("\n2 ", "\n1 "))
    assert "changed after signing" in against(verifier, note=changed, status=1).err
    other = runtab("keygen --name example.com/ledger --output other").out
    assert "no signature by the key" in against(other, status=1).err


def test_a_note_survives_being_saved_on_windows(verifier):
    saved = write("saved", "\ufeff" + Path("note").read_text().replace("\n", "\r\n") + "\r\n")
    assert against(verifier, "--json", note=saved).json["shown"] == "matches-checkpoint"


def cosigned(name):
    return write("cosigned", f"{Path('note').read_text()}— {name} {b64encode(bytes(68)).decode()}\n")


def test_a_cosigner_may_have_a_long_name(verifier):
    assert against(verifier, "--json", note=cosigned("witness.example/" * 100)).json["shown"] == "matches-checkpoint"


def signed_elsewhere(text, private):
    name, key_id, key = private.split("+", 4)[2:]
    signature = Ed25519PrivateKey.from_private_bytes(b64decode(key)[1:]).sign(text.encode())
    return f"{text}\n— {name} {b64encode(bytes.fromhex(key_id) + signature).decode()}\n"


@pytest.mark.parametrize("control", "\0\t\r\x1b\x1f")
def test_a_note_has_no_control_characters(control):
    private, verifier = signed_note.generate_key("a")
    with pytest.raises(Refused, match="control character"):
        signed_note.sign(f"one{control}two\n", private)
    assert signed_elsewhere("one\n", private) == signed_note.sign("one\n", private)
    for note in (signed_elsewhere(f"one{control}two\n", private), signed_note.sign("one\n", private) + control):
        with pytest.raises(Refused, match="control character"):
            signed_note.open_note(note, verifier)


def test_an_event_stored_under_another_name_is_not_signed(store, verifier):
    drop_the_guards(store)
    sql(store, "UPDATE runtab_events SET originator_id = 'tree:z' WHERE originator_id = 'tree:a'")
    assert "not stored under its own" in runtab("checkpoint --key-file key", status=1).err


def test_a_key_is_private_and_never_overwritten():
    runtab("start r")
    runtab("keygen --name a --output key")
    before = Path("key").read_text()
    runtab("keygen --name a --output key", status=1)
    runtab("export r --output key", status=2)
    assert (Path("key").read_text(), Path("key").stat().st_mode & 0o777) == (before, 0o600)


def test_gos_own_verifier_accepts_the_checkpoint(verifier, tmp_path_factory):
    if not Path("/usr/share/gocode/src/golang.org/x/mod/sumdb/note").exists():
        missing("golang-golang-x-mod-dev")
    cache = tmp_path_factory.getbasetemp() / "go"
    env = os.environ | {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "GOCACHE": str(cache)}

    def opened(note):
        argv = [program("go"), "run", Path(__file__).with_name("open_note.go"), verifier]
        return subprocess.run(argv, input=note, env=env, capture_output=True, text=True).stdout

    note = Path("note").read_text()
    assert opened(note) == note.partition("\n\n")[0] + "\n"
    assert opened(note.replace("\n2 ", "\n1 ")) == ""
