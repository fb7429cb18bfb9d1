"""Outages, lost answers, wrong addresses and TLS."""

import multiprocessing
import os
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from ledger import Ledger, StoreError
from ledger.client.client import Client
from tests.runners.test_hook import hook
from tests.support.commands import json_lines, runtab, spawn
from tests.support.proxy import proxy

BAD_GATEWAY = 502, [], b"<h1>Bad Gateway</h1>"


def each_first_answer(instead):
    """Every request reaches the service, and so takes effect, but the first answer to each write does not return."""
    seen = set()

    def meddle(path, body, answer):
        is_new = body and body not in seen
        seen.add(body)
        return instead if is_new else answer

    return meddle


def test_no_check_allows_while_the_service_is_down(service, act_as, monkeypatch):
    act_as("runner")
    assert Ledger().start("r").check(key="k")
    run = Ledger(timeout=3).run("r")
    assert run.check(key="k")
    service.stop()
    monkeypatch.setenv("RUNTAB_TIMEOUT", "0.2")
    with pytest.raises(StoreError, match=f"cannot reach {service.url}: Connection refused$"):
        run.check(key="k")
    assert runtab("check r --json", status=1).json["ok"] is False
    assert runtab("append", stdin=json_lines({"op": "check", "run": "r"}), status=1).json["ok"] is False
    spawn("exec r -- touch ran", status=1)
    assert not os.path.exists("ran")


def test_a_service_that_never_answers_is_given_up_on():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ledger = Ledger(f"http://127.0.0.1:{silent.getsockname()[1]}", token="t", timeout=0.1)
        with pytest.raises(StoreError, match=r"timed out .* may have been recorded"):
            ledger.run("r").spend(1)


@pytest.mark.parametrize("instead", [None, BAD_GATEWAY])
def test_a_lost_answer_loses_and_doubles_nothing(service, act_as, instead):
    act_as("admin")
    with proxy(service, each_first_answer(instead)) as url:
        ledger = Ledger(url)
        ledger.cap_set("all", cost=50, per="month", reason="budget")
        ledger.cap_extend("all", cost=5, reason="more")
        run = ledger.start("r")
        assert not run.spend(1).repeat
        with run.holding(1, count="step") as hold:
            hold.spend(2)
        runtab("append --store", url, stdin=json_lines(*[{"op": "spend", "run": "r", "cost": 1}] * 3))
        runtab("export r --output r.jsonl")
        runtab("import r.jsonl --store", url)
    status = Ledger().run("r").status()
    assert (status.used.cost, status.used.steps, status.holds, status.caps[0].amount) == (6, 1, [], 55)
    runtab("replay")


def test_exec_asks_for_another_token_if_the_first_is_lost(service, act_as):
    act_as("runner")
    lost = []

    def meddle(path, body, answer):
        return lost.append(body) if b"token_create" in body and not lost else answer

    with proxy(service, meddle) as url:
        assert "spent $1.00" in spawn(f"exec r --store {url} -- runtab spend --cost 1").err
    assert lost


def test_a_kill_and_restart_in_mid_write_loses_and_doubles_nothing(service, act_as):
    act_as("runner")
    run = Ledger(timeout=60).start("r")
    with ThreadPoolExecutor(12) as threads:
        spends = [threads.submit(run.spend, 1) for _ in range(150)]
        for midway in spends[20], spends[90]:
            midway.result()
            service.process.kill()
            service.process.wait()
            service.start()
    assert len({spend.result().seq for spend in spends}) == run.status().used.cost == 150
    runtab("replay")


def test_threads_and_forks_each_get_their_own_answers(act_as):
    act_as("runner")
    run = Ledger().start("r")

    def spend(amounts):
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(lambda cost: run.spend(cost).cost, amounts)) == list(amounts)

    forks = [multiprocessing.get_context("fork").Process(target=spend, args=(range(n, n + 20),)) for n in (21, 41)]
    for fork in forks:
        fork.start()
    spend(range(1, 21))
    assert [fork.join() or fork.exitcode for fork in forks] == [0, 0]
    assert run.status().used.cost == sum(range(61))


@pytest.mark.parametrize(
    ("token", "cause"),
    [("", "needs a token in RUNTAB_TOKEN"), ("two\nlines", "is not one"), ("rt_YQ." + "x" * 43, "is not known")],
)
def test_a_missing_or_bad_token_is_named_and_not_shown(service, monkeypatch, token, cause):
    monkeypatch.setenv("RUNTAB_TOKEN", token)
    error = runtab("check r --store", service.url, status=1).err
    assert cause in error and not (token and token in error)


def test_a_github_job_with_no_token_is_told_of_the_permission(service, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    assert "`id-token: write`" in runtab("check r --store", service.url, status=1).err


def test_a_token_pasted_with_a_line_end_works(act_as, monkeypatch):
    monkeypatch.setenv("RUNTAB_TOKEN", act_as("runner") + "\r\n")
    assert runtab("start r --json").json["seq"] == 1


@pytest.mark.parametrize(
    "url", ["http://", "http://127.0.0.1:port", "https://me:secret@127.0.0.1", "http://127.0.0.1?token=secret"]
)
def test_a_url_that_is_not_valid_is_not_repeated(url):
    error = runtab("status r --store", url, status=2).err
    assert "URL looks like" in error and "secret" not in error


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ((200, [], b'{"ok": true, "decision": "ALLOW"}'), "200 OK"),
        ((404, [], b"<h1>No</h1>"), "404 Not Found"),
        ((302, [("Location", "/login")], b""), "302 Found and points to /login"),
    ],
)
def test_another_kind_of_server_is_named_as_one(service, act_as, answer, said):
    act_as("runner")
    with proxy(service, lambda *_: answer) as url:
        error = runtab("check r --store", url, status=1).err
    assert error == f"runtab: {url} is not a runtab service: it answers {said}\n"


def test_tls_with_a_private_ca_behind_a_path(service, act_as, monkeypatch):
    act_as("runner")
    certify = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    for options in (
        "-subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        "-subj /CN=runtab -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1",
    ):
        subprocess.run(f"{certify} {options}".split(), check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    with proxy(service, tls=tls, prefix="/runtab") as url:
        assert "set SSL_CERT_FILE" in runtab("start r --store", url, status=1).err
        monkeypatch.setenv("SSL_CERT_FILE", os.path.abspath("ca.pem"))
        assert "spent $1.00" in spawn(f"exec r --store {url}/ -- runtab spend --cost 1").err
        assert "mismatch" in runtab("status r --store", url.replace("127.0.0.1", "localhost"), status=1).err
    assert "does not answer in TLS" in runtab("status r --store", service.url.replace("http", "https"), status=1).err


def test_a_token_over_plain_http_to_another_machine_gets_a_warning(monkeypatch):
    monkeypatch.setattr("http.client.HTTPConnection.connect", lambda *_: pytest.fail("it connected"))
    monkeypatch.setenv("RUNTAB_TOKEN", "t")
    warning = "runtab: the token goes to runtab.invalid unencrypted; use an https:// URL"
    assert runtab("append --store http://runtab.invalid", stdin="").err == f"{warning}\n"
    with pytest.warns(UserWarning, match=warning):
        Ledger("http://runtab.invalid")
    for safe in ("https://runtab.invalid", "http://localhost:1", "http://127.0.0.1:1", "http://[::1]:1"):
        assert Client(safe).warning is None


def test_the_hook_gives_that_warning_once(act_as, monkeypatch):
    act_as("runner")
    monkeypatch.setattr("ledger.client.connection.is_loopback", lambda host: False)
    assert "unencrypted" in hook("UserPromptSubmit")["systemMessage"]
    assert hook("PreToolUse") == {}
