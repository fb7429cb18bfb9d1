"""A writer or a server that stops answering."""

import os
import re
import signal
import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from ledger import Ledger, StoreError
from tests.support.commands import runtab
from tests.support.crowd import FORK
from tests.support.postgres import sql
from tests.support.stored import stored_log


@contextmanager
def stopped_with_the_lock():
    def stop():
        with stored_log().database.write_lock(create=False):
            os.kill(os.getpid(), signal.SIGSTOP)

    writer = FORK.Process(target=stop)
    writer.start()
    os.waitpid(writer.pid, os.WUNTRACED)
    try:
        yield
    finally:
        writer.kill()
        writer.join()


def test_a_stopped_writer_makes_others_fail_clearly_and_blocks_no_auditor(store):
    run = Ledger().start("r")
    with stopped_with_the_lock():
        with pytest.raises(StoreError, match="nothing was recorded"):
            Ledger(timeout=0.3).run("r").check()
        for command in ("replay", "status r", "report", "export r --output r.jsonl"):
            runtab(command)
    assert Ledger().run("r").check().seq == run.status().seq == 2


def test_postgres_ends_a_stopped_writer_by_itself(postgres_store):
    run = Ledger(timeout=60).start("r")
    with stopped_with_the_lock():
        assert run.check().allowed


def test_a_reader_in_the_middle_of_its_work_blocks_no_runner(store):
    run = Ledger().start("r")
    run.spend(1)
    reading = stored_log().lines("r")
    next(reading)
    assert run.check().allowed


def test_a_restart_between_commands_is_not_noticed_and_a_server_that_is_down_allows_nothing(server, postgres_store):
    run = Ledger(timeout=5).start("r")
    server.control("restart", "--mode=fast")
    run.spend(1)
    server.control("stop", "--mode=fast")
    try:
        with pytest.raises(StoreError, match="nothing was recorded"):
            run.check()
        assert "ALLOW" not in runtab("check r --json", status=1).out
    finally:
        server.control("start")
    assert run.status().used.cost == 1


def test_a_crash_of_the_server_in_mid_write_loses_nothing_that_it_acknowledged(own_server):
    run, failures, sent = Ledger(timeout=5).start("r", cost=0), 0, 0
    crash = threading.Timer(0.2, own_server.control, ["restart", "--mode=immediate"])
    crash.start()
    while crash.is_alive() or sent < 20:
        try:
            run.spend(1, key=str(sent))
            sent += 1
        except StoreError:
            failures += 1
    assert failures and run.status().used.cost == sent
    runtab("replay")


def test_a_server_that_goes_silent_gives_an_error_and_the_next_command_works(postgres_store):
    run = Ledger(timeout=3).start("r")
    ((backend,),) = sql(
        postgres_store, "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle'"
    )
    os.kill(backend, signal.SIGSTOP)
    try:
        with pytest.raises(StoreError, match="timeout"):
            run.check()
        assert run.check().seq == 2
    finally:
        os.kill(backend, signal.SIGCONT)


class Cable:
    """A proxy that cuts the connection when the client says a word, before or after passing it on."""

    def __init__(self, folder, server):
        self.cut_at, self.delivered = None, False
        self._listener, self._server = socket.socket(socket.AF_UNIX), str(server / ".s.PGSQL.5432")
        folder.mkdir()
        self._listener.bind(str(folder / ".s.PGSQL.5432"))
        self._listener.listen()
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while True:
            client, server = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
            server.connect(self._server)
            for ends in ((client, server), (server, client)):
                threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if self.cut_at and re.search(rb"%b\b" % self.cut_at, data):
                    self.cut_at = None
                    source.shutdown(socket.SHUT_RDWR)
                    sink.sendall(data if self.delivered else b"")
                    break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


@pytest.mark.parametrize(
    ("word", "delivered", "said"),
    [
        (b"BEGIN", True, "nothing was recorded"),
        (b"COMMIT", False, "may or may not"),
        (b"COMMIT", True, "may or may not"),
    ],
)
def test_a_connection_cut_in_mid_write_is_safe_to_retry(server, postgres_store, word, delivered, said):
    folder = server.folder / f"cable-{word.decode()}-{delivered}"
    cable = Cable(folder, server.folder)
    run = Ledger(postgres_store.replace(str(server.folder), str(folder))).start("r")
    cable.cut_at, cable.delivered = word, delivered
    with pytest.raises(StoreError, match=said):
        run.check(count="step", key="k")
    assert run.check(count="step", key="k").repeat == (word == b"COMMIT" and delivered)
    assert run.status().used.steps == 1
