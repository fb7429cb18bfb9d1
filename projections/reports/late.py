"""What was spent in a period, but recorded only after it had ended. An earlier statement would have lacked it."""

from datetime import datetime

from sqlite_utils import Database

from ledger.views.tables import Cell, Table
from projections.queries.spending import Slice, grouped, total

_ENTRY = """
    SELECT recorded_at, max(corrects), (
        SELECT at FROM _imports WHERE tree = spends.tree AND seq BETWEEN first_seq AND last_seq), (
        SELECT text FROM timeline WHERE (tree, seq) = (spends.tree, spends.seq))
    FROM spends WHERE tree = ? AND seq = ?"""


def late_entries(db: Database, pieces: list[Slice]) -> Table:
    """A row for each event and run, in the order in which this store got them."""
    entries = []
    late = [piece for piece in pieces if piece.late]
    for (tree, seq, run), group in grouped(late, lambda piece: (piece.tree.name, piece.late, piece.run)).items():
        recorded, corrects, imported, words = db.execute(_ENTRY, [tree, seq]).fetchone()
        kind = "import" if imported else "correction" if corrects else "spend"
        at, spent = datetime.fromisoformat(imported or recorded), min(piece.at for piece in group)
        entries.append((at, run, seq, kind, spent, total(group), words))
    rows: list[list[Cell]] = [list(entry) for entry in sorted(entries, key=lambda entry: entry[:3])]
    columns = "recorded", "run", "seq", "entry", "spent", "cost", "event"
    return Table("late_entries", "Recorded after the period had ended", columns, rows, json_only=["seq"])


def recorded_late(pieces: list[Slice]) -> dict[str, Cell]:
    """For the head of a report."""
    late = [piece for piece in pieces if piece.late]
    return {"recorded_late": total(late)} if late else {}
