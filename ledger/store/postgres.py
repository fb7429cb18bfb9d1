"""The log in PostgreSQL."""

import os
import select
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from math import ceil
from typing import Any, TypeVar

import psycopg
from eventsourcing.persistence import StoredEvent
from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg.rows import DictRow, dict_row

from ledger.common.errors import InDoubt, InvalidInput, NoLedger, StoreError, TooNew
from ledger.store.database import FORMAT, TABLE, Collision, Database, Locks
from ledger.store.pool import Pool
from ledger.store.postgres_locks import INSERT, LOCK_STORE, MOST_TREES, TreeLocks, columns

T = TypeVar("T")

# The server ends a writer that stalls with the lock, so that one stopped process cannot hold up a fleet.
STALL_SECONDS = 5
HOST_SECONDS = 3  # to connect to one of several hosts, since the first may be the one that was lost
_NOT_RECORDED = "nothing was recorded"
_IN_DOUBT = "the command may or may not have been recorded, so retry it under its key"
_MARK = "runtab ledger, format "
_SET_MARK = f"COMMENT ON TABLE {TABLE} IS '{_MARK}{FORMAT}'"
_KNOWN_MARKS = [f"{_MARK}{number}" for number in range(1, FORMAT + 1)]
# Settings and locks end with the transaction, since a pooler may give the next one another session.
# A session that is cut off in the middle of a query or its answer is not idle, so only TCP's own timeouts end it.
_BEGIN = f"""BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on;
SET LOCAL lock_timeout = {{timeout_ms}}; SET LOCAL idle_in_transaction_session_timeout = {STALL_SECONDS * 1000};
SET LOCAL tcp_user_timeout = {STALL_SECONDS * 1000};
SET LOCAL tcp_keepalives_idle = 2; SET LOCAL tcp_keepalives_interval = 1;
{{locks}}"""
# Not to_regclass: it may answer from the session's cache, which misses a table made while we waited for the lock.
_ABOUT = f"""SELECT current_schema() AS schema, (
    SELECT obj_description(c.oid, 'pg_class') FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = current_schema() AND c.relname = '{TABLE}') AS mark"""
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
{_SET_MARK}
"""
# Format 1 had this trigger once it had a cap. Its function does no harm if it is another role's, and stays.
_MIGRATION = f"""
{_SET_MARK};
DROP TRIGGER IF EXISTS no_old_writers ON {TABLE};
DO $$ BEGIN DROP FUNCTION IF EXISTS runtab_upgrade(); EXCEPTION WHEN insufficient_privilege THEN END $$
"""
_OWNER = f"""SELECT pg_get_userbyid(relowner) AS name, pg_has_role(relowner, 'USAGE') AS is_us
FROM pg_class WHERE oid = '{TABLE}'::regclass"""
_WRITABLE = """SELECT current_setting('transaction_read_only')::boolean AS is_read_only, EXISTS (
    SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'SyncRep'
    AND query_start < clock_timestamp() - ?::interval) AS lacks_standby"""


class _PostgresConnection(psycopg.Connection[DictRow]):
    """A server that has stopped answering sends no error, so every wait for it has a deadline."""

    patience: float | None = None
    tree_locks: TreeLocks | None = None
    saw_current_mark = False

    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        try:
            return super().wait(gen, interval, timeout or self.patience)
        except psycopg.Error:
            if self.info.transaction_status == TransactionStatus.ACTIVE:  # the answer may yet come, to no one
                self.close()
            raise

    def is_usable(self) -> bool:
        if self.info.transaction_status != TransactionStatus.IDLE:
            return False
        # An idle connection has something to read only if the server has hung up, as it does on a restart.
        hung_up = select.poll()
        hung_up.register(self.fileno(), select.POLLIN)
        return not hung_up.poll(0)


class _PostgresDatastore(PostgresDatastore):
    """Gives the recorder our connections. The library's own take no URL, keep session state and have no deadline."""

    def __init__(self, database: "Postgres", schema: str) -> None:
        super().__init__(dbname="", host="", port="", user="", password="", schema=schema, originator_id_type="text")
        self._database = database

    @contextmanager
    def get_connection(self) -> Iterator[_PostgresConnection]:
        with self._database.connection() as connection:
            yield connection


class _Recorder(PostgresApplicationRecorder):
    datastore: _PostgresDatastore

    def insert_events(self, stored_events: Sequence[StoredEvent], **_: Any) -> None:
        # Our locks already make ids follow commit order, and LOCK TABLE would need more than INSERT rights.
        with self.datastore.get_connection() as connection:
            if connection.tree_locks:
                connection.tree_locks.rows += stored_events
            else:
                connection.execute(INSERT, columns(stored_events))


class Postgres(Database):
    """The locks and the insert share one transaction, so a lost connection loses both."""

    position = "notification_id"
    find_in_state = "position('{}' IN state)"
    last_rows = f"""SELECT e.* FROM json_array_elements_text(?::json), LATERAL (
        SELECT * FROM {TABLE} WHERE originator_id = value ORDER BY originator_version DESC LIMIT 1) AS e"""

    def __init__(self, url: str, timeout: float) -> None:
        self.address, self.name, self.timeout = url, _without_secrets(url), timeout
        self._pool: Pool[_PostgresConnection] = Pool(timeout)
        self._recorder: _Recorder | None = None

    @property
    def recorder(self) -> _Recorder:
        return self._open()

    @contextmanager
    def write_lock(self, *, create: bool, trees: Collection[str] = ()) -> Iterator[Locks]:
        if create and not self._recorder:
            with self._transaction() as connection:
                schema, mark = self._find_ledger()
                if not mark:
                    self._recorder_in(schema).create_table()
                    connection.execute(_GUARDS)
        with self._transaction(trees) as connection:
            self._open()
            # A backup can be restored under a process that is running. If it has the old trigger, a tree's write
            # collides with that and comes again with the whole store, so the usual write needs no query for the mark.
            if not (connection.tree_locks and connection.saw_current_mark):
                self._migrate_if_old(connection)
            yield connection.tree_locks or Locks()

    def query(self, sql: str, *values: str) -> Sequence[Any]:
        with self.recorder.datastore.get_connection() as connection:
            return connection.execute(sql.replace("?", "%s"), values or None).fetchall()

    def require_writable(self) -> None:
        (found,) = self.query(_WRITABLE, f"{self.timeout:f} seconds")
        if found["is_read_only"]:
            self.close()  # its name may lead to the primary by now
            raise StoreError(f"{self.name} is read-only, as a standby is")
        if found["lacks_standby"]:
            raise StoreError(f"{self.name} has kept a commit waiting for its standby for over {self.timeout:g} s")

    @contextmanager
    def connection(self) -> Iterator[_PostgresConnection]:
        if held := self._pool.held:
            yield held
            return
        try:
            with self._pool.borrow(self._connect, _PostgresConnection.is_usable, write=False) as connection:
                yield connection
        except psycopg.Error as error:
            raise self._failure(error) from None

    @contextmanager
    def _transaction(self, trees: Collection[str] = ()) -> Iterator[_PostgresConnection]:
        way_out = _NOT_RECORDED
        try:
            with self._pool.borrow(self._connect, _PostgresConnection.is_usable, write=True) as connection:
                some = connection.tree_locks = TreeLocks(connection, trees) if 0 < len(trees) <= MOST_TREES else None
                try:
                    locks = some.statements if some else LOCK_STORE
                    connection.execute(_BEGIN.format(timeout_ms=ceil(self.timeout * 1000), locks=locks))
                    yield connection
                    way_out = _IN_DOUBT
                    (some or connection).commit()
                except BaseException:
                    if connection.info.transaction_status == TransactionStatus.INERROR:  # it never reached COMMIT
                        way_out = _NOT_RECORDED
                    with suppress(psycopg.Error):  # then the connection is lost, and the transaction with it
                        connection.rollback()
                    raise
                finally:
                    connection.tree_locks = None
        except psycopg.Error as error:
            raise self._failure(error, way_out) from None

    def _migrate_if_old(self, connection: _PostgresConnection) -> None:
        if not (mark := self._find_ledger()[1]):
            raise NoLedger(self.name)
        connection.saw_current_mark = mark == _KNOWN_MARKS[-1]
        if connection.saw_current_mark:
            return
        if connection.tree_locks:
            raise Collision("a migration needs the whole store")
        (owner,) = connection.execute(_OWNER).fetchall()
        if not owner["is_us"]:
            raise StoreError(
                f"{self.name} is from an earlier release, so nothing was recorded; "
                f"its owner, the role {owner['name']!r}, must run `runtab migrate` once"
            )
        connection.execute(_MIGRATION)

    def _connect(self) -> _PostgresConnection:
        connection = _PostgresConnection.connect(
            self.address,
            autocommit=True,
            row_factory=dict_row,
            prepare_threshold=None,  # a prepared statement belongs to a session, which a pooler shares
            client_encoding="utf8",  # a SQL_ASCII database would otherwise answer in bytes
            **_finding_a_host(self.address, self.timeout),
        )
        connection.patience = self.timeout + 1  # so that the server's own lock timeout comes first
        return connection

    def _open(self) -> _Recorder:
        if not self._recorder:
            schema, mark = self._find_ledger()
            if not mark:
                raise NoLedger(self.name)
            self._recorder = self._recorder_in(schema)
        return self._recorder

    def _recorder_in(self, schema: str) -> _Recorder:
        return _Recorder(_PostgresDatastore(self, schema), events_table_name=TABLE)

    def _find_ledger(self) -> tuple[str, str | None]:
        """The current schema, and the mark of its ledger if it has one."""
        with self.connection() as connection:
            (about,) = connection.execute(_ABOUT).fetchall()
        if about["schema"] is None:
            raise StoreError(f"{self.name} has no schema on its search_path that this role may use")
        if about["mark"] not in (None, *_KNOWN_MARKS):
            raise TooNew(f"{self.name} is a {about['mark']}")
        return about["schema"], about["mark"]

    def _failure(self, error: psycopg.Error, way_out: str = "") -> StoreError:
        # The other connections lead to the same lost or demoted server, and each would fail in its turn.
        if not error.sqlstate or isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
            self.close()
        cause, kind = str(error).partition("\n")[0], InDoubt if way_out == _IN_DOUBT else StoreError
        return kind(f"cannot use {self.name}: {cause}{way_out and '; '}{way_out}")


def _finding_a_host(url: str, timeout: float) -> dict[str, Any]:
    """Of several, the primary, unless the URL or the environment says otherwise."""
    given = conninfo_to_dict(url)
    if "," not in str(given.get("host") or os.environ.get("PGHOST")):
        return {"connect_timeout": ceil(timeout)}
    defaults = {
        "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", min(HOST_SECONDS, ceil(timeout))),
        "target_session_attrs": os.environ.get("PGTARGETSESSIONATTRS", "primary"),
    }
    return {name: value for name, value in defaults.items() if name not in given}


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
