"""A throwaway PostgreSQL server, on a socket in a folder of its own."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psycopg

from tests.support.needs import missing

_WHO_MAY_CONNECT = """local all,replication postgres trust
local all all scram-sha-256
host all all 127.0.0.1/32 scram-sha-256
"""


class Server:
    """With `on_loopback` it has a TCP port too, for roles with a password. A standby is a copy of its `primary`."""

    def __init__(self, *, on_loopback=False, primary=None):
        self._primary, self.port = primary, None
        if on_loopback:
            with socket.create_server(("127.0.0.1", 0)) as free:
                self.port = free.getsockname()[1]
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        initdb = debian[-1] if debian else shutil.which("initdb") or missing("PostgreSQL's initdb")
        self._programs = Path(initdb).parent
        self._owner = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        self._numbers = count(1)

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="runtab-pg-"))
        if self._owner:
            shutil.chown(self.folder, self._owner)
        if self._primary:
            source = f"--dbname={self._primary.url('postgres')}"
            self._run("pg_basebackup", source, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        else:
            self._run("initdb", "--no-sync", "--encoding=UTF8", "--no-locale", "--username=postgres")
        (self.folder / "data/pg_hba.conf").write_text(_WHO_MAY_CONNECT)
        with open(self.folder / "data/postgresql.conf", "a") as settings:
            settings.write(f"listen_addresses = ''\nunix_socket_directories = '{self.folder}'\n")
            if self.port:
                settings.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\n")
        self.control("start")
        return self

    def __exit__(self, *_):
        self.control("stop", "--mode=immediate", check=False)
        shutil.rmtree(self.folder)

    def control(self, *words, check=True):
        self._run("pg_ctl", "--wait", f"--log={self.folder}/log", *words, check=check)

    def url(self, database, user="postgres"):
        return f"postgresql://{user}@/{database}?host={self.folder}" + (f"&port={self.port}" if self.port else "")

    def new_database(self, options=""):
        name = f"ledger{next(self._numbers)}"
        sql(self.url("postgres"), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    @contextmanager
    def pgbouncer(self, url):
        """The URL through PgBouncer in transaction mode, where clients take turns on two sessions."""
        program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer") or missing("pgbouncer")
        settings = self.folder / "pgbouncer.ini"
        settings.write_text(
            f"[databases]\n* = host={self.folder} user=postgres\n"
            f"[pgbouncer]\nunix_socket_dir = {self.folder}\nlisten_port = 6432\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nlog_connections = 0\nlog_disconnections = 0\n"
            # Whatever a transaction leaves in its session is gone by the next.
            "server_reset_query = DISCARD ALL\nserver_reset_query_always = 1\n"
        )
        with subprocess.Popen([program, settings], user=self._owner, stderr=subprocess.PIPE, text=True) as pooler:
            try:
                assert any("process up" in line for line in pooler.stderr), "PgBouncer did not start"
                yield f"{url}&port=6432"
            finally:
                pooler.terminate()

    def _run(self, program, *words, check=True):
        argv = [self._programs / program, "-D", self.folder / "data", *words]
        subprocess.run(argv, user=self._owner, cwd=self.folder, check=check, stdout=subprocess.DEVNULL, timeout=120)


def sql(url, statement, values=None):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, values)
        return cursor.fetchall() if cursor.description else None
