"""The job of docs/guide/ci.md, cancelled as GitHub does it, and the life of its agent's token."""

import signal
import subprocess
from datetime import UTC, datetime, timedelta
from itertools import count
from threading import Event

import pytest
import yaml

from ledger.client.client import Client
from ledger.rules.access.tokens import ListTokens
from tests.service.test_end_to_end import machine
from tests.support.commands import runtab, spawn, write
from tests.support.docs import block
from tests.support.messages_api import MessagesApi
from tests.support.stored import stored_tree


def agent_tokens(service, later=timedelta(0)):
    client = Client(service.store, clock=lambda: datetime.now(UTC) + later)
    return [token for token in client.ask(ListTokens()).tokens if token.role == "agent"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_cancelled_job_ends_its_agent_and_a_rerun_goes_on(service, number):
    steps = yaml.safe_load(block("docs/guide/ci.md", "runs-on"))["jobs"]["agent"]["steps"]
    agent, close = (["bash", "-e", write(f"step{n}.sh", step["run"])] for n, step in enumerate(steps[2:]))
    assert not any("if" in step for step in steps)  # so none runs after one has failed
    at_work, cancelled = Event(), Event()
    with MessagesApi() as api:
        api.turns, api.on_call = 3, lambda call: call == 2 and (at_work.set(), cancelled.wait(120))
        env = machine(service, service.token("ci", "runner"), api) | {"RUNTAB_RUN": "shop-7"}
        options = {"env": env, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(agent, **options) as step:
            assert at_work.wait(120)
            assert agent_tokens(service) and not agent_tokens(service, later=timedelta(minutes=65))
            step.send_signal(number)
            step.communicate(timeout=60)  # the pipes close once the agent and the watchdog are gone
        cancelled.set()
        assert step.returncode == (-number if number == signal.SIGKILL else 128 + number)
        state = spawn("status --json", env=env).json["state"]
        assert (state, api.calls.total(), agent_tokens(service)) == ("paused", 2, [])

        for step in agent, close:
            subprocess.run(step, check=True, timeout=120, **options)
    status = spawn("status --json", env=env).json
    assert (status["state"], status["used"]["invocations"], api.calls.total()) == ("closed", 2, 3)


@pytest.mark.parametrize("waits", [False, True])
def test_the_token_is_renewed_while_the_command_runs_or_waits(service, monkeypatch, waits):
    monkeypatch.setenv("RUNTAB_TOKEN", service.token("ci", "runner"))
    monkeypatch.setenv("RUNTAB_STORE", service.url)
    # For `exec`, each look at the clock takes half an hour.
    hours, start, expiries = count(0, 0.5), datetime.now(UTC), []
    monkeypatch.setattr(Client, "now", lambda _: start + timedelta(hours=next(hours)))
    ask, watcher = Client.ask, Client(service.store)

    def noting(client, query):
        answer = ask(client, query)
        if query.op == "token_renew" and (stored_tree("r", service.store).phase != "open") == waits:
            expiries.extend(token.expires for token in ask(watcher, ListTokens()).tokens if token.role == "agent")
            if len(expiries) == 2:
                write("go", "")
                runtab("raise r --cost 9 --reason more --store", service.store)
        return answer

    monkeypatch.setattr(Client, "ask", noting)
    script = f"runtab spend --cost {2 * waits}; until [ -e go ]; do sleep 0.1; done; runtab check"
    runtab("exec r --cost 1 --interval 0.1 --wait 90d -- sh -c", script)
    assert expiries[0] < expiries[1]
