"""Plain SQL on either store, as someone with the database and no runtab would use it."""

import sqlite3
from contextlib import closing

from tests.support import postgres


def sql(store, statement, *values):
    if store.startswith("postgresql://"):
        return postgres.sql(store, statement.replace("?", "%s"), values or None)
    with closing(sqlite3.connect(store, isolation_level=None)) as connection:
        return connection.execute(statement, values).fetchall()


def drop_the_guards(store):
    if store.startswith("postgresql://"):
        sql(store, "ALTER TABLE runtab_events DISABLE TRIGGER USER")
    else:
        for trigger in ("no_update", "no_delete", "only_next"):
            sql(store, f"DROP TRIGGER {trigger}")
