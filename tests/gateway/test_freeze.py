"""A freeze on two busy servers."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.commands import runtab
from tests.support.gateway import gateway_before, messages
from tests.support.team import admin_of

CALLERS, RUNS = 50, 10
WHY = {"reason": "a runaway"}


def test_it_stops_50_busy_callers_on_two_servers(postgres_store, providers):
    """Half of them ask with a check, and half call a model through the gateway."""
    done, progress = threading.Event(), threading.Condition()
    phase, answers = ["before"], []

    def work(number):
        server, run = (one, two)[number % 2], f"r{number // 2 % RUNS}"
        while not done.is_set():
            began = phase[0]
            if number < CALLERS // 2:
                allowed = server.command(agents[run], "check", run=run).json["decision"] == "ALLOW"
            else:
                answer = server.call(agents[run], messages("hello", 100), {})
                allowed = answer.status == 200
                assert allowed or (answer.status, b"is frozen" in answer.body) == (402, True)
            with progress:
                answers.append((began, phase[0], number, allowed))
                progress.notify()

    def each_is_answered(now):
        def verdicts():
            return [(number, allowed) for began, ended, number, allowed in answers if began == ended == now]

        with progress:
            phase[0] = now
            assert progress.wait_for(lambda: len(dict(verdicts())) == CALLERS or any(w.done() for w in workers), 300)
            phase[0] = "between"
            return {allowed for _, allowed in verdicts()}

    with (
        gateway_before(providers, postgres_store) as one,
        gateway_before(providers, postgres_store) as two,
        ThreadPoolExecutor(CALLERS) as pool,
    ):
        admin, approver, agents = admin_of(one), one.token("ada", "approver"), {}
        for run in (f"r{number}" for number in range(RUNS)):
            admin.do("start", run=run, cost=250)
            agents[run] = admin.make("agent", run=run).secret
        workers = [pool.submit(work, number) for number in range(CALLERS)]
        try:
            assert each_is_answered("before") == {True}
            frozen = one.command(approver, "freeze", **WHY).json
            assert each_is_answered("frozen") == {False}
            assert two.command(approver, "unfreeze", **WHY).json["freeze"] == frozen["freeze"]
            assert each_is_answered("after") == {True}
        finally:
            done.set()
        for worker in workers:
            worker.result()
    assert runtab("replay --json").json["ok"]
