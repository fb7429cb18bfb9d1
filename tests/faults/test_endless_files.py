"""A device or a pipe with no end, wherever a command takes a file."""

import subprocess

import pytest

from tests.support.commands import runtab
from tests.support.service import served


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("import /dev/zero", "at most 256 MiB"),
        ("import /dev/urandom", "are not events"),
        ("replay --bundle /dev/zero", "at most 256 MiB"),
        ("replay --bundle /dev/urandom", "are not events"),
        ("replay --checkpoint /dev/zero --verifier key", "larger than the limit"),
        ("checkpoint --key-file /dev/zero", "larger than the limit"),
        ("append /dev/zero", "has not ended after 64 MiB"),
        ("plan r --file /dev/zero", "larger than the limit"),
        ("policy lint /dev/zero", "larger than the limit"),
        ("policy apply r --policy /dev/zero", "larger than the limit"),
        ("reconcile /dev/zero", "larger than the limit"),
    ],
)
@pytest.mark.slow
def test_a_device_is_refused(line, said):
    runtab("start r")
    assert said in runtab(line, status=2).err


def test_endless_blank_lines_are_no_bundle():
    with subprocess.Popen(["yes", ""], stdout=subprocess.PIPE) as blank:
        ran = subprocess.run(["runtab", "replay", "--bundle", "/dev/stdin"], stdin=blank.stdout, capture_output=True)
    assert (ran.returncode, b"are not events" in ran.stderr) == (2, True)


def test_a_device_is_not_sent_to_the_service(sqlite_store, monkeypatch):
    with served(sqlite_store) as service:
        monkeypatch.setenv("RUNTAB_TOKEN", service.token("ann", "admin"))
        assert "at most 256 MiB" in runtab("import /dev/zero --store", service.url, status=2).err


def test_the_status_line_stops_reading():
    with open("/dev/zero") as zeros:
        assert subprocess.check_output(["runtab", "status", "--line"], stdin=zeros) == b"runtab: no run yet\n"


@pytest.mark.parametrize("resident", ["0", "1"])
def test_the_hook_stops_reading(resident, monkeypatch):
    monkeypatch.setenv("RUNTAB_RESIDENT", resident)
    with open("/dev/zero") as zeros:
        assert b"at most 64 MiB" in subprocess.check_output(["runtab", "hook"], stdin=zeros)
