"""Bills from files, each known by what is in it and not by its name."""

from collections.abc import Iterable
from pathlib import Path

from ledger.common.errors import InvalidInput
from ledger.system.files import read_text
from projections.invoices.bill import Bill, Export, bills_of
from projections.invoices.csv_export import read_csv
from projections.invoices.json_export import read_json

LARGEST = 32 * 1024 * 1024


def read_bills(paths: Iterable[Path]) -> list[Bill]:
    return bills_of([export for path in paths for export in _exports(path)])


def _exports(path: Path) -> list[Export]:
    text = read_text(path, LARGEST)
    try:
        if not text.strip():
            raise InvalidInput("there is no money in it: it is empty")
        return read_json(path, text) if text.lstrip().startswith(("{", "[")) else [read_csv(path, text)]
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None
