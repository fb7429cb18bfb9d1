"""A transcript is read again on the machine that attached it, whatever that is called by then."""

import os
from decimal import Decimal

import pytest

from ledger.client import observer
from ledger.system import machine
from tests.support.commands import runtab, write
from tests.support.stored import stored_tree
from tests.support.transcripts import answer, grow, session


@pytest.fixture
def become(monkeypatch, tmp_path):
    uname = os.uname()
    monkeypatch.setattr(machine, "SYSTEM_ID", write(tmp_path / "machine-id", "of the image"))

    def become(name, home="home"):
        monkeypatch.setattr(os, "uname", lambda: os.uname_result((uname[0], name, *uname[2:])))
        monkeypatch.setenv("HOME", str(tmp_path / home))

    become("office")
    runtab("start r --cost 3")
    return become


def checked(status=0):
    runtab("check r", status=status)
    cost = runtab("status r --json").json["cost"]
    return Decimal(cost["at_least"]), [flag["reason"] for flag in cost["unknown"]]


def attach():
    path = session(answer("a", dollars=1))
    runtab("read r --transcript", path)
    return path


@pytest.mark.parametrize(("name", "home"), [("cafe", "home"), ("office", "scratch"), ("cafe", "scratch")])
def test_a_new_name_or_home_hides_no_spending(become, name, home):
    attach()
    become(name, home)
    grow(answer("b", dollars=5))
    assert checked(status=3) == (6, [])
    runtab("replay")


def test_a_file_that_is_deleted_after_the_name_has_changed_is_missed(become):
    path = attach()
    become("cafe")
    path.unlink()
    assert checked(status=None) == (1, ["s.jsonl: the file is missing"])


def test_reading_it_again_under_a_new_name_attaches_no_second_one(become):
    path = attach()
    become("cafe")
    runtab("read r --transcript", grow(answer("b", dollars=1)))
    assert checked() == (2, [])
    assert list(stored_tree("r").transcripts) == [f"office:{path}"]


@pytest.mark.parametrize("name", ["office", "cafe"])
def test_one_that_was_attached_with_no_id_is_still_read_and_then_has_one(become, monkeypatch, name):
    with monkeypatch.context() as released:
        released.setattr(observer, "machine_id", lambda: None)
        path = attach()
    become(name)
    grow(answer("b", dollars=1))
    assert checked() == (2, [])
    become("train")
    path.unlink()
    assert checked(status=None) == (2, ["s.jsonl: the file is missing"])


def test_a_home_that_cannot_be_written_to_needs_no_id(become, tmp_path):
    write(tmp_path / "a-file", "")
    become("office", "a-file")
    attach()
    become("cafe", "a-file")
    grow(answer("b", dollars=5))
    assert checked(status=3) == (6, [])


def test_another_container_of_the_image_neither_misses_the_file_nor_takes_its_own_for_it(become):
    path = attach()
    become("other", "other-home")
    path.unlink()
    assert checked() == (1, [])
    session(answer("z", dollars=9, session_id="another"), "{cut")
    assert checked() == (1, [])


def test_another_machine_that_shares_the_home_does_not_miss_the_file(become):
    attach().unlink()
    become("other")
    write(machine.SYSTEM_ID, "another")
    assert checked() == (1, [])


def test_an_old_copy_on_another_machine_clears_no_gap(become):
    runtab("read r --transcript", session(answer("a", dollars=1), "{cut"))
    become("other", "other-home")
    session(answer("a", dollars=1))
    assert checked(status=None) == (1, ["s.jsonl: line 2 is cut or unreadable"])


def test_runtab_host_decides_where_it_is_set(become, monkeypatch):
    monkeypatch.setenv("RUNTAB_HOST", "one")
    attach()
    grow(answer("b", dollars=1))
    monkeypatch.setenv("RUNTAB_HOST", "two")
    assert checked() == (1, [])
    monkeypatch.setenv("RUNTAB_HOST", "one")
    become("cafe", "scratch")
    assert checked() == (2, [])
