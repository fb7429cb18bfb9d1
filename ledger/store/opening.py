"""Which database an address means. Only its own driver is loaded."""

from pathlib import Path

from ledger.common.errors import InvalidInput, StoreError
from ledger.store.database import Database


def open_database(address: str, timeout: float) -> Database:
    if address.startswith(("postgresql://", "postgres://")):
        try:
            from ledger.store.postgres import Postgres
        except ImportError:
            from ledger.system.extras import how_to_install

            raise StoreError(f"PostgreSQL needs psycopg. {how_to_install('postgres')}") from None
        return Postgres(address, timeout)
    if "://" in address or "password=" in address:
        raise InvalidInput("a store is a file's path, a postgresql:// URL, or the https:// URL of a service")
    from ledger.store.sqlite import Sqlite

    return Sqlite(Path(address).expanduser().resolve(), timeout)
