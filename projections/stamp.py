"""Which code made a projection. It is found by following imports, so nobody has to remember to bump a version."""

import re
from functools import cache
from pathlib import Path
from zlib import crc32

ROOT = Path(__file__).parents[1]
_IMPORT = re.compile(r"^( *)(?:from|import) ((?:ledger|projections)\b[\w.]*)(?: import (\([^)]*|.*))?", re.MULTILINE)
# They carry bytes, and have no say in what the tables hold.
CARRIERS = "ledger.system", "ledger.store.database", "ledger.store.filelock", "ledger.store.pool"


@cache
def stamp() -> int:
    return crc32(b"".join(path.read_bytes() for path in sources()))


def sources() -> list[Path]:
    """The projector and all that it imports. Queries, reports, pages, prices and the engine are not among them."""
    found = set[Path]()
    # The providers' registry imports them by name.
    providers = [f"ledger.providers.{path.parent.name}" for path in ROOT.glob("ledger/providers/*/__init__.py")]
    modules = ["projections.projector", *providers]
    while modules:
        path = ROOT.joinpath(*(module := modules.pop()).split("."))
        path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        if path not in found and path.is_file() and not module.startswith(CARRIERS):
            found.add(path)
            for indent, package, names in _IMPORT.findall(path.read_text("utf-8")):
                if not (indent and module.startswith("ledger.providers")):  # those are for the gateway and for bills
                    modules += package, *(f"{package}.{name}" for name in re.findall(r"\w+", names))
    return sorted(found)
