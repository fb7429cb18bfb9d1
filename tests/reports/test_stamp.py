"""A projection is made again when the code that fills it has changed, and only then."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from projections import stamp
from tests.support.histories import every_event_type

BUILD = """
import sys
from ledger.store.log import StoredLog
from ledger.store.sqlite import Sqlite
from pathlib import Path
from projections.projector import Projector

log, files = StoredLog(Sqlite(Path(sys.argv[1]), 60)), set()
sys.setprofile(lambda frame, event, argument: files.add(frame.f_code.co_filename))
Projector(log).read(lambda db: None)
print(*files, sep="\\n")
"""


def test_it_covers_all_the_code_that_a_build_runs(sqlite_store, ledger, clock):
    every_event_type(ledger, clock)
    listed = subprocess.run([sys.executable, "-c", BUILD, sqlite_store], capture_output=True, text=True, check=True)
    ran = {Path(line) for line in listed.stdout.splitlines()}
    assert stamp.ROOT / "ledger/rules/budget/evolve.py" in ran
    left = [path.relative_to(stamp.ROOT) for path in ran - {*stamp.sources()} if path.is_relative_to(stamp.ROOT)]
    modules = [".".join(path.with_suffix("").parts) for path in left if path.parts[0] in ("ledger", "projections")]
    assert [name for name in modules if not name.startswith((*stamp.CARRIERS, "ledger.store.sqlite"))] == []


@pytest.mark.parametrize(
    "file",
    [
        "projections/schema.py",
        "projections/rows.py",
        "ledger/views/descriptions.py",
        "ledger/providers/aws/__init__.py",
    ],
)
def test_it_changes_with_what_fills_the_tables(file, tmp_path, monkeypatch):
    before = stamp.stamp()
    for path in stamp.sources():
        (copy := tmp_path / path.relative_to(stamp.ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    monkeypatch.setattr(stamp, "ROOT", tmp_path)
    assert stamp.stamp.__wrapped__() == before
    with open(tmp_path / file, "a") as source:
        source.write("CHANGED = True\n")
    assert stamp.stamp.__wrapped__() != before


def test_it_leaves_out_what_only_reads_them_or_has_no_part():
    folders = {path.parent.name for path in stamp.sources()}
    assert folders.isdisjoint(["queries", "reports", "service", "cli", "gateway", "engine", "pricing", "config"])
