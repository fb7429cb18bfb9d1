import os
import time
from pathlib import Path

import pytest

from ledger.common.recent import Recent
from ledger.system.side_files import DAY, SideFiles


@pytest.fixture
def files():
    return SideFiles(Path("state/notes"), days=7)


def days_pass(days):
    for path in Path("state").rglob("*"):
        os.utime(path, (time.time(), path.stat().st_mtime - days * DAY))


def test_a_value_is_replaced_whole_and_a_torn_one_is_not_there(files):
    files.put("../any key", b"a long value")
    files.put("../any key", b"short")
    assert (files.get("../any key"), files.get("other"), list(files.values())) == (b"short", None, [b"short"])
    files.path("../any key").write_bytes(files.path("../any key").read_bytes()[:-1])
    assert (files.get("../any key"), list(files.values())) == (None, [])


def test_a_key_is_added_once(files):
    assert [files.add(key) for key in "aab"] == [True, False, True]


def test_what_went_unused_goes_when_something_new_comes(files):
    for key in ("unused", "touched", "written"):
        files.put(key, b"1")
    (files.path("folder") / "inner").mkdir(parents=True)
    days_pass(5)
    files.touch("touched")
    files.put("written", b"2")
    days_pass(5)
    files.add("new")
    assert [key in files for key in ("unused", "folder", "touched", "written", "new")] == [False] * 2 + [True] * 3


def test_a_folder_that_cannot_be_made_holds_nothing(files):
    Path("state").touch()
    files.put("a", b"1")
    files.touch("a")
    files.remove("a")
    assert (files.get("a"), files.add("a"), "a" in files, list(files.values())) == (None, False, False, [])


def test_a_bounded_dict_keeps_what_was_set_last():
    recent = Recent(2)
    for number, key in enumerate("abac"):
        recent[key] = number
    assert recent == {"a": 2, "c": 3}
