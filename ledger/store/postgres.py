"""The log in PostgreSQL."""

import os
import select
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from math import ceil
from typing import Any, TypeVar

import psycopg
from eventsourcing.persistence import StoredEvent
from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg.rows import DictRow, dict_row
from psycopg.types.composite import register_composite

from ledger.common.errors import InvalidInput, NoLedger, StoreError, TooNew
from ledger.store.database import FORMAT, TABLE, Database

T = TypeVar("T")

# The server ends a writer that stalls with the lock, so that one stopped process cannot hold up a fleet.
STALL_SECONDS = 5
_MARK = "runtab ledger, format "
_BEGIN = f"""BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on;
SET LOCAL lock_timeout = {{timeout_ms}}; SET LOCAL idle_in_transaction_session_timeout = {STALL_SECONDS * 1000};
SELECT pg_advisory_xact_lock(hashtext('{TABLE}'), hashtext(current_schema()))"""
_ABOUT = f"""SELECT current_schema() AS schema, obj_description(
    to_regclass(quote_ident(current_schema()) || '.{TABLE}'), 'pg_class') AS mark"""
_GUARDS = f"""
CREATE FUNCTION runtab_guard() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ BEGIN
    IF TG_OP = 'INSERT' THEN
        IF NEW.originator_version =
            1 + coalesce((SELECT max(originator_version) FROM {TABLE} WHERE originator_id = NEW.originator_id), 0)
        THEN RETURN NEW; END IF;
    END IF;
    RAISE integrity_constraint_violation USING MESSAGE = 'the log is append-only';
END $$;
CREATE TRIGGER only_next BEFORE INSERT ON {TABLE} FOR EACH ROW EXECUTE FUNCTION runtab_guard();
CREATE TRIGGER no_change BEFORE UPDATE OR DELETE OR TRUNCATE ON {TABLE} EXECUTE FUNCTION runtab_guard();
COMMENT ON TABLE {TABLE} IS '{_MARK}{FORMAT}'
"""


class _Connection(psycopg.Connection[DictRow]):
    """A server that has stopped answering sends no error, so every wait for it has a deadline."""

    patience: float | None = None

    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        try:
            return super().wait(gen, interval, timeout or self.patience)
        except psycopg.Error:
            if self.info.transaction_status == TransactionStatus.ACTIVE:  # the answer may yet come, to no one
                self.close()
            raise


class _Recorder(PostgresApplicationRecorder):
    def insert_events(self, stored_events: Sequence[StoredEvent], **_: Any) -> None:
        # The write lock already makes ids follow commit order, and LOCK TABLE would need more than INSERT rights.
        rows = [
            self.construct_pg_stored_event(e.originator_id, e.originator_version, e.topic, e.state)
            for e in stored_events
        ]
        with self.datastore.get_connection() as connection:
            connection.execute(self.insert_events_statement, [rows], prepare=True)


class Postgres(Database, PostgresDatastore):
    """Stands in for the library's datastore, whose pool takes no URL and retries writes that may have committed.

    The lock and the insert share one transaction, so a lost connection loses both.
    """

    originator_id_type = "text"
    enable_db_functions = False
    lock_timeout = 0

    def __init__(self, url: str, timeout: float) -> None:
        self._connection: _Connection | None = None
        self._writing = self._exists = False
        self.address, self.name = url, _without_secrets(url)
        self.db_type_names, self.psycopg_type_adapters, self.psycopg_python_types = set(), {}, {}
        Database.__init__(self, timeout)

    @cached_property
    def recorder(self) -> _Recorder:  # type: ignore[override]
        with self.get_connection():  # which finds the schema
            return _Recorder(self, events_table_name=TABLE)

    @contextmanager
    def write_lock(self, *, create: bool) -> Iterator[None]:
        if create and not self._exists:
            with self._transaction() as connection:
                if not self._find_ledger(connection):
                    _Recorder(self, events_table_name=TABLE).create_table()
                    connection.execute(_GUARDS, prepare=False)
        with self._transaction() as connection:
            self._require_ledger(connection)
            yield

    @contextmanager
    def get_connection(self) -> Iterator[_Connection]:
        with self.turn:
            if self._writing and self._connection:
                yield self._connection
                return
            try:
                connection = self._live_connection()
                self._require_ledger(connection)
                yield connection
            except psycopg.Error as error:
                raise self._failure(error) from None

    def query(self, sql: str) -> Sequence[Any]:
        with self.get_connection() as connection:
            return connection.execute(sql).fetchall()

    def disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def __del__(self) -> None:
        self.disconnect()

    @contextmanager
    def _transaction(self) -> Iterator[_Connection]:
        with self.turn:
            way_out = "nothing was recorded"
            try:
                connection, self._writing = self._live_connection(), True
                connection.execute(_BEGIN.format(timeout_ms=ceil(self.timeout * 1000)), prepare=False)
                yield connection
                way_out = "the command may or may not have been recorded, so retry it under its key"
                connection.commit()
            except psycopg.Error as error:
                self.disconnect()
                raise self._failure(error, way_out) from None
            except BaseException:
                self._roll_back()
                raise
            finally:
                self._writing = False

    def _roll_back(self) -> None:
        try:
            if self._connection:
                self._connection.rollback()
        except psycopg.Error:
            self.disconnect()

    def _live_connection(self) -> _Connection:
        # An idle connection has something to read only if the server has hung up, as it does on a restart.
        if self._connection and not self._connection.closed:
            hung_up = select.poll()
            hung_up.register(self._connection.fileno(), select.POLLIN)
            if not hung_up.poll(0):
                return self._connection
        self.disconnect()
        connection = self._connection = _Connection.connect(
            self.address, autocommit=True, row_factory=dict_row, connect_timeout=ceil(self.timeout)
        )
        connection.patience = self.timeout + 1  # so that the server's own lock timeout comes first
        for composite in self.psycopg_type_adapters.values():
            register_composite(composite, connection)
        return connection

    def _require_ledger(self, connection: _Connection) -> None:
        if not self._exists and not self._find_ledger(connection):
            raise NoLedger(self.name)

    def _find_ledger(self, connection: _Connection) -> bool:
        (about,) = connection.execute(_ABOUT).fetchall()
        self.schema = about["schema"]
        if self.schema is None:
            raise StoreError(f"{self.name} has no schema on its search_path that this role may use")
        if about["mark"] not in (None, f"{_MARK}{FORMAT}"):
            raise TooNew(f"{self.name} is a {about['mark']}")
        self._exists = about["mark"] is not None
        return self._exists

    def _failure(self, error: psycopg.Error, way_out: str = "") -> StoreError:
        cause = str(error).partition("\n")[0]
        return StoreError(f"cannot use {self.name}: {cause}{way_out and '; '}{way_out}")


def _without_secrets(url: str) -> str:
    # libpq's own errors quote the URL, and an unescaped @ or / in a password would put part of it in the host name.
    bad = InvalidInput("the PostgreSQL URL is not valid; percent-encode special characters, or set PGPASSWORD")
    try:
        parts = {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except (psycopg.Error, UnicodeError):
        raise bad from None
    variables = {"user": "PGUSER", "host": "PGHOST", "port": "PGPORT", "dbname": "PGDATABASE", "options": "PGOPTIONS"}
    user, host, port, database, options = (parts.get(key) or os.environ.get(env, "") for key, env in variables.items())
    if "@" in host[1:] + database or port.strip("0123456789,"):
        raise bad
    return f"postgresql://{user}{user and '@'}{host}{port and ':'}{port}/{database}{options and '?options='}{options}"
