"""A backup of a store by its database's own tools, which can be put back while others have the store open."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path


def back_up(store):
    """Returns what restores it."""
    if store.startswith("postgresql://"):
        dump = subprocess.check_output([_program("pg_dump"), "--format=custom", store])
        argv = [_program("pg_restore"), "--clean", "--single-transaction", "--dbname", store]
        return lambda: subprocess.run(argv, input=dump, check=True)
    copy = sqlite3.connect(":memory:")
    with closing(sqlite3.connect(store)) as live:
        live.backup(copy)

    def restore():
        with closing(sqlite3.connect(store, timeout=60)) as live:
            copy.backup(live)

    return restore


def _program(name):
    return max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None) or shutil.which(name)
