from pathlib import Path

import pytest

from ledger.common import zstd
from ledger.metering.scan import has_content, scan
from tests.support.commands import runtab, write
from tests.support.other_agents import UNIT, count, line, rollout
from tests.support.transcripts import grow, priced


def compress(path, frames=lambda data: [data]):
    packed = Path(f"{path}.zst")
    packed.write_bytes(b"".join(map(zstd.compress, frames(path.read_bytes()))))
    path.unlink()
    return packed


@pytest.mark.parametrize("frames", [lambda data: [data], lambda data: [data[:99], b"", data[99:]]])
def test_a_compressed_rollout_counts_by_either_name_and_in_its_folder(frames):
    plain = rollout("t", count(1, 1), count(2, 3))
    packed = compress(plain, frames)
    assert priced(packed) == priced(plain) == priced("codex") == (3 * UNIT, [])
    assert has_content(plain)


def test_a_rollout_that_is_being_compressed_is_one_session():
    compress(rollout("t", count(1, 1)))
    rollout("t", count(1, 1), count(1, 2))
    assert [len(session.calls) for session in scan([Path("codex")]).sessions] == [2]


def test_compressed_relatives_are_found():
    compress(rollout("parent", count(1, 1)))
    compress(rollout("child", count(1, 1), day="03", parent_thread_id="other"))
    assert priced(rollout("fork", count(1, 1), count(2, 3), forked_from_id="parent")) == (2 * UNIT, [])
    assert priced(rollout("other", count(2, 2))) == (3 * UNIT, [])


def test_a_run_follows_a_rollout_that_is_compressed_and_then_resumed():
    def spent():
        runtab("check r")
        return runtab("status r --json").json["used"]["cost"]

    path = rollout("t", count(1, 1))
    runtab("start r --cost 10")
    runtab("read r --transcript", path)
    packed = compress(grow(count(1, 2), path=path))
    assert float(spent()) == 2 * UNIT
    packed.unlink()
    rollout("t", count(1, 1), count(1, 2), count(1, 3))
    assert float(spent()) == 3 * UNIT


@pytest.mark.parametrize("damage", [lambda data: data[:-5], lambda data: data + b"not a frame"])
def test_a_damaged_archive_is_unknown_and_keeps_what_came_before(damage):
    packed = compress(rollout("t", count(1, 1), line("world_state")), lambda data: data.splitlines(keepends=True))
    packed.write_bytes(damage(packed.read_bytes()))
    for _ in range(2):  # the second time from its bookmark
        floor, (reason,) = priced(packed)
        assert floor == UNIT and "cut or unreadable" in reason


def test_a_read_that_runs_out_of_time_goes_on_within_the_archive():
    filler = line("world_state", text="x" * 1_100_000)
    packed = compress(rollout("t", count(1, 1), filler, count(1, 2), filler, count(1, 3)))
    scans = [scan([packed], deadline=0) for _ in range(3)]
    assert [(len(found.sessions[0].calls), len(found.gaps)) for found in scans] == [(1, 1), (2, 1), (3, 0)]
    assert not scans[0].extents


def test_an_archive_of_another_kind_is_not_passed_over():
    write(rollout("t", count(1, 1)).with_name("rollout-old.jsonl.gz"), b"\x1f\x8b")
    assert priced("codex") == (UNIT, ["rollout-old.jsonl.gz: it is compressed, and only zstd is read; unpack it"])
