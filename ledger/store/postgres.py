"""The log in PostgreSQL."""

import os
import select
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from math import ceil
from typing import Any

import psycopg
from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import DictRow, dict_row
from psycopg.types.composite import register_composite

from ledger.errors import InvalidInput, NoLedger, StoreError, TooNew
from ledger.store.database import FORMAT, TABLE, Database

# The server ends a writer that stalls with the lock, so that one stopped process cannot hold up a fleet.
STALL_SECONDS = 5
_MARK = "runtab ledger, format "
_LOCK = f"SELECT pg_advisory_xact_lock(hashtext('{TABLE}'), hashtext(current_schema()))"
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


class Postgres(Database, PostgresDatastore):
    """Stands in for the library's datastore, whose pool takes no URL and retries writes that may have committed.

    The lock and the insert share one transaction, so a lost connection loses both.
    """

    originator_id_type = "text"
    enable_db_functions = False
    lock_timeout = 0

    def __init__(self, url: str, timeout: float) -> None:
        self._connection: psycopg.Connection[DictRow] | None = None
        self._in_use = self._writing = self._exists = False
        self.address, self.name = url, _without_secrets(url)
        self.db_type_names, self.psycopg_type_adapters, self.psycopg_python_types = set(), {}, {}
        Database.__init__(self, timeout)

    @cached_property
    def recorder(self) -> PostgresApplicationRecorder:  # type: ignore[override]
        with self.get_connection():  # which finds the schema
            return self._new_recorder()

    def _new_recorder(self) -> PostgresApplicationRecorder:
        recorder = PostgresApplicationRecorder(self, events_table_name=TABLE)
        # The write lock already makes ids follow commit order, and LOCK TABLE would need more than INSERT rights.
        recorder.lock_table_statements = []
        return recorder

    @contextmanager
    def write_lock(self, *, create: bool) -> Iterator[None]:
        if create and not self._exists:
            self._create()
        with self._use(writing=True) as connection, self._locked(connection):
            self._require_ledger(connection)
            yield

    @contextmanager
    def get_connection(self) -> Iterator[psycopg.Connection[DictRow]]:
        with self._use(writing=False) as connection, self._deadline(connection):
            self._require_ledger(connection)
            yield connection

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
    def _use(self, *, writing: bool) -> Iterator[psycopg.Connection[DictRow]]:
        with self.turn:
            if self._in_use and self._connection:
                yield from self._translating(self._connection, writing=self._writing)
                return
            self._writing = writing
            connection = self._live_connection()
            self._in_use = True
            try:
                yield from self._translating(connection, writing=writing)
            finally:
                self._in_use = False

    def _translating(self, connection: Any, *, writing: bool) -> Iterator[psycopg.Connection[DictRow]]:
        try:
            yield connection
        except psycopg.Error as error:
            raise self._failure(error, in_doubt=writing and connection.closed) from None

    def _live_connection(self) -> psycopg.Connection[DictRow]:
        # An idle connection has something to read only if the server has hung up, as it does on a restart.
        if self._connection and not self._connection.closed:
            hung_up = select.poll()
            hung_up.register(self._connection.fileno(), select.POLLIN)
            if not hung_up.poll(0):
                return self._connection
        self.disconnect()
        try:
            connection = self._connection = psycopg.connect(
                self.address, autocommit=True, row_factory=dict_row, connect_timeout=ceil(self.timeout)
            )
        except psycopg.Error as error:
            raise self._failure(error) from None
        for composite in self.psycopg_type_adapters.values():
            register_composite(composite, connection)
        return connection

    @contextmanager
    def _locked(self, connection: psycopg.Connection[DictRow]) -> Iterator[None]:
        try:
            with self._deadline(connection):
                connection.execute(
                    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on;"
                    f"SET LOCAL lock_timeout = {ceil(self.timeout * 1000)};"
                    f"SET LOCAL idle_in_transaction_session_timeout = {STALL_SECONDS * 1000}; {_LOCK}",
                    prepare=False,
                )
            yield
            with self._deadline(connection):
                connection.commit()
        except BaseException:
            with suppress(psycopg.Error), self._deadline(connection):
                connection.rollback()
            raise

    @contextmanager
    def _deadline(self, connection: psycopg.Connection[DictRow]) -> Iterator[None]:
        """A server that has stopped answering sends no error, so the socket is cut from this side."""
        timer = threading.Timer(self.timeout + 1, _cut, [connection])
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _require_ledger(self, connection: psycopg.Connection[DictRow]) -> None:
        if not self._exists and not self._find_ledger(connection):
            raise NoLedger(self.name)

    def _find_ledger(self, connection: psycopg.Connection[DictRow]) -> bool:
        (about,) = connection.execute(_ABOUT).fetchall()
        self.schema = about["schema"]
        if about["mark"] not in (None, f"{_MARK}{FORMAT}"):
            raise TooNew(f"{self.name} is a {about['mark']}")
        self._exists = about["mark"] is not None
        return self._exists

    def _create(self) -> None:
        with self._use(writing=True) as connection, self._locked(connection):
            if not self._find_ledger(connection):
                self._exists = True  # for the recorder's own queries
                try:
                    self._new_recorder().create_table()
                    connection.execute(_GUARDS, prepare=False)
                finally:
                    self._exists = False  # until it is seen to have been committed

    def _failure(self, error: psycopg.Error, *, in_doubt: bool = False) -> StoreError:
        cause = " ".join(str(error).split())
        way_out = "; the command may or may not have been recorded, so retry it under its key" if in_doubt else ""
        return StoreError(f"cannot use {self.name}: {cause}{way_out}")


def _cut(connection: psycopg.Connection[DictRow]) -> None:
    with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(connection.fileno())) as line:
        line.shutdown(socket.SHUT_RDWR)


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
