"""However a call ends, no hold is left standing for good and no cost is silently low."""

import asyncio
import json
import socket
import threading
import time
from contextlib import ExitStack
from decimal import Decimal
from http.client import IncompleteRead

import pytest

from ledger import Ledger
from ledger.common.errors import Refused, StoreError
from ledger.gateway.admission import check_for
from ledger.rules.budget.commands import Spend
from tests.support.bare_gateway import bare_gateway
from tests.support.gateway import KEYS, chat, embeddings, gemini, messages, responses
from tests.support.providers import fix_price
from tests.support.stored import stored_tree

STREAM = messages(stream=True)
INPUT = Decimal("0.0004")  # of 100 tokens
EVERY_KIND = [embeddings(), *(api(stream=on) for api in (messages, chat, responses, gemini) for on in (False, True))]
every_kind = pytest.mark.parametrize("call", EVERY_KIND, ids=lambda call: f"{call.path}-{call.body.get('stream')}")


@pytest.fixture
def start(providers, sqlite_store):
    providers.input_tokens = 100
    fix_price("gemini-2.5-pro")
    with Ledger() as ledger, ExitStack() as stack:
        ledger.start("r", cost=1)
        ledger.start("other", cost=1)
        yield lambda url=providers.url, **options: stack.enter_context(bare_gateway(url, **options))


def until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    raise AssertionError("it never happened")


def standing(gateway, run="r"):
    """The least that was spent, whether that is all, and how many holds stand."""
    tree = stored_tree(run)
    return tree.at_least, tree.cost_is_known(gateway.client.now()), len(tree.holds)


def answer(gateway, call=STREAM, **options):
    response = gateway.ask(call, **options).getresponse()
    response.body = response.read()
    return response


def is_settle(commands):
    return isinstance(commands[-1], Spend) and not commands[-1].so_far


@every_kind
@pytest.mark.parametrize("encoding", [None, "gzip"])
def test_a_quick_call_makes_two_commits_and_is_settled_before_its_end_arrives(start, providers, call, encoding):
    gateway, arrived = start(), []
    providers.next_call(encoding=encoding)

    def submit(commands):
        if is_settle(commands):
            arrived.append(connection.sock.recv(2**20, socket.MSG_PEEK))
        return gateway.client.submit(commands)

    sent = threading.Event()
    providers.on_call, gateway.submit = lambda _: sent.wait(), submit
    connection = gateway.ask(call)
    sent.set()
    until(lambda: arrived)
    assert connection.getresponse().read()[-14:] == providers.calls[0].answer[-14:]  # Chat loses its usage chunk
    assert providers.calls[0].answer[-60:] not in arrived[0]
    assert standing(gateway) == (providers.bill, True, 0)
    assert [[command.op for command in commit] for commit in gateway.commits] == [["check"], ["spend"]]


@pytest.mark.parametrize("status", [400, 401, 429, 500, 503, 529, 408, 502, 504, 524])
def test_an_error_frees_the_hold_unless_the_call_may_have_gone_on(start, providers, status):
    gateway = start()
    providers.next_call(status=status)
    response = answer(gateway)
    assert (response.status, response.body) == (status, providers.requests[0].answer)
    assert standing(gateway) == (0, status not in (408, 502, 504, 524), 0)


def test_a_redirect_is_neither_followed_nor_passed_on(start, providers):
    gateway = start()
    providers.next_call(status=307, headers={"location": f"{providers.url}/v1/messages"})
    response = answer(gateway)
    assert (response.status, response.headers["location"], len(providers.requests)) == (502, None, 1)
    assert standing(gateway) == (0, True, 0)


def test_an_error_that_quotes_the_key_is_not_passed_on(start):
    response = answer(start(keys={"anthropic": "scripted"}), messages(thinking={"budget_tokens": 5}))
    assert response.status == 400
    assert b"scripted" not in response.body


def test_a_key_that_cannot_be_sent_costs_nothing(start, providers):
    gateway = start(keys={"anthropic": "dummy-key\n"})
    response = answer(gateway)
    assert b"line break" in response.body and b"dummy-key" not in response.body
    assert (providers.requests, gateway.commits) == ([], [])


def test_an_upstream_that_cannot_be_reached_costs_nothing(start):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        gateway = start(f"http://127.0.0.1:{deaf.getsockname()[1]}")
        response = answer(gateway)
    assert (response.status, response.headers["x-should-retry"]) == (502, "true")
    assert standing(gateway) == (0, True, 0)


@pytest.mark.parametrize(("twist", "status"), [("cut_after", 502), ("stall_after", 504)])
def test_a_call_that_is_never_answered_is_unknown(start, providers, twist, status):
    gateway = start(silence=1)
    providers.next_call(**{twist: 0})
    assert answer(gateway).status == status
    assert standing(gateway) == (0, False, 0)


@every_kind
def test_a_cut_answer_breaks_the_connection_and_is_unknown(start, providers, call):
    gateway = start()
    providers.next_call(cut_after=1)
    with pytest.raises(IncompleteRead):
        answer(gateway, call)
    assert standing(gateway)[1:] == (False, 0)


@pytest.mark.parametrize("twist", [{"cut_after": 2}, {"cut_after": 2, "cleanly": True}, {"stall_after": 2}], ids=str)
def test_a_stream_that_stops_short_costs_at_least_what_was_seen(start, providers, twist, caplog):
    gateway = start(silence=1)
    providers.next_call(**twist)
    with pytest.raises(IncompleteRead):
        answer(gateway, messages("private words", stream=True))
    at_least, known, holds = standing(gateway)
    assert INPUT <= at_least < providers.bill and (known, holds) == (False, 0)
    assert not any(secret in caplog.text for secret in ("private words", *KEYS.values()))


@pytest.mark.parametrize("twist", ["cut_after", "stall_after"])
def test_trouble_after_the_last_event_costs_nothing_more(start, providers, twist):
    gateway = start(linger=0.1, silence=1)
    whole = answer(gateway).body
    providers.next_call(**{twist: whole.count(b"\n\n")})
    assert answer(gateway).body == providers.calls[1].answer
    assert standing(gateway) == (providers.bill, True, 0)


@pytest.mark.parametrize("encoding", ["br", "gzip"])
def test_an_answer_that_cannot_be_decoded_passes_and_is_unknown(start, providers, encoding):
    gateway = start()
    providers.next_call(headers={"content-encoding": encoding})
    assert answer(gateway).body == providers.calls[0].answer
    assert standing(gateway) == (0, False, 0)


@pytest.mark.parametrize("after", [0, 2])
def test_a_call_is_read_to_its_end_after_the_client_leaves(start, providers, after):
    gateway, twist = start(), providers.next_call(stall_after=after)
    connection = gateway.ask(STREAM)
    twist.stalled.wait(60)
    connection.close()
    until(lambda: not gateway.server.server_state.tasks)
    twist.resume.set()
    gateway.run(gateway.app.drain())
    assert standing(gateway) == (providers.bill, True, 0)


def test_a_call_that_falls_silent_after_the_client_has_left_ends_as_unknown(start, providers):
    gateway, twist = start(silence=2), providers.next_call(stall_after=2)
    connection = gateway.ask(STREAM)
    twist.stalled.wait(60)
    connection.close()
    until(lambda: standing(gateway)[1:] == (False, 0))
    assert answer(gateway).status == 200


@pytest.mark.slow
def test_a_client_that_does_not_read_is_dropped_and_its_call_settled(start, providers):
    gateway, providers.text = start(reader=0.5), "x" * 30_000_000
    connection = gateway.ask(STREAM)
    until(lambda: len(gateway.commits) == 2)
    assert standing(gateway) == (providers.bill, True, 0)
    with pytest.raises(IncompleteRead) as cut:
        connection.getresponse().read()
    assert len(cut.value.partial) < 15_000_000  # what the sockets took: the rest was not kept for it


def test_a_long_call_keeps_its_hold_and_records_no_early_count(start, providers):
    gateway, twist = start(renewal=0.05), providers.next_call(stall_after=2)
    connection = gateway.ask(STREAM)
    until(lambda: twist.stalled.is_set() and len(gateway.commits) > 2)
    assert standing(gateway) == (0, True, 1)
    (earlier,) = stored_tree("r").holds.values()
    until(lambda: stored_tree("r").holds[f"h{earlier.seq}"].expires > earlier.expires)
    twist.resume.set()
    connection.getresponse().read()
    assert standing(gateway) == (providers.bill, True, 0)


def test_closing_the_gateway_records_the_calls_in_flight_as_unknown(start, providers):
    gateway = start()
    providers.next_call(stall_after=2)
    response = gateway.ask(STREAM).getresponse()
    response.readline()
    gateway.run(gateway.app.close())
    at_least, known, holds = standing(gateway)
    assert at_least >= INPUT and (known, holds) == (False, 0)
    with pytest.raises(IncompleteRead):
        response.read()


def test_no_call_is_made_if_the_ledger_cannot_be_written(start, providers):
    def fail(commands):
        raise StoreError("the disk is full")

    gateway = start()
    gateway.submit = fail
    assert (answer(gateway).status, providers.requests) == (503, [])


@pytest.mark.parametrize("was_committed", [False, True])
def test_a_settle_that_fails_is_tried_again_and_counts_once(start, providers, was_committed):
    gateway, failures = start(), [StoreError("the connection was lost")] * 2

    def submit(commands):
        if is_settle(commands) and failures:
            gateway.client.submit(commands if was_committed else [])
            raise failures.pop()
        return gateway.client.submit(commands)

    gateway.submit = submit
    assert answer(gateway).body == providers.calls[0].answer
    assert standing(gateway) == (providers.bill, True, 0)


def test_a_ledger_that_stays_down_does_not_keep_a_paid_answer_from_the_client(start, providers):
    gateway, is_back = start(settle=0.1), threading.Event()

    def submit(commands):
        if is_settle(commands) and not is_back.is_set():
            raise StoreError("the connection was lost")
        return gateway.client.submit(commands)

    gateway.submit = submit
    assert answer(gateway).body == providers.calls[0].answer
    is_back.set()
    gateway.run(gateway.app.drain())
    assert standing(gateway) == (providers.bill, True, 0)


def test_a_spend_that_the_ledger_refuses_is_unknown(start):
    gateway = start()
    gateway.submit = lambda c: [Refused("no")] if is_settle(c) and c[-1].model else gateway.client.submit(c)
    assert answer(gateway).status == 200
    assert standing(gateway) == (0, False, 0)


def hold_it_all(gateway, providers):
    twist = providers.next_call(stall_after=0)
    connection = gateway.ask(messages(cap=128_000))
    twist.stalled.wait(60)
    return twist, connection


def test_waiting_calls_go_in_turn_and_one_whose_client_left_does_not_go(start, providers, monkeypatch):
    queue = set()

    class WatchedLock(asyncio.Lock):
        async def acquire(self):
            if self.locked():
                queue.add(asyncio.current_task())
            try:
                return await super().acquire()
            finally:
                queue.discard(asyncio.current_task())

    monkeypatch.setattr(asyncio, "Lock", WatchedLock)
    gateway = start(poll=600)  # so only a settle can wake them
    (twist, _first), waiting, asked = hold_it_all(gateway, providers), [], []
    for place in range(5):
        waiting.append(gateway.ask(messages(f"number {place}", cap=128_000)))
        until(lambda place=place: len(gateway.commits) == 2 and len(queue) == place)
    assert answer(gateway, run="other").status == 200
    waiting.pop(2).close()
    waiting.pop(0).close()
    until(lambda: len(queue) == 2)
    providers.on_call = lambda exchange: asked.append(exchange.json["messages"][0]["content"])
    twist.resume.set()
    assert [connection.getresponse().status for connection in waiting] == [200] * 3
    assert asked == ["number 1", "number 3", "number 4"]


def test_calls_that_queue_behind_a_store_that_hangs_fail_with_the_first(start, providers, monkeypatch):
    gateway, asked, tries, timed_out = start(), [], [], threading.Event()

    def hang(commands):
        tries.append(commands)
        timed_out.wait(60)
        raise StoreError("timeout")

    def note(*arguments):
        asked.append(arguments)
        return check_for(*arguments)

    gateway.submit = hang
    monkeypatch.setattr("ledger.gateway.app.check_for", note)
    calls = [gateway.ask(STREAM) for _ in range(5)]
    until(lambda: len(asked) == 5)
    timed_out.set()
    assert ([call.getresponse().status for call in calls], len(tries)) == ([503] * 5, 1)


def test_a_call_waits_for_the_hold_of_another_process(start, providers):
    one, another = start(), start(poll=0.05)
    twist, _first = hold_it_all(one, providers)
    connection = another.ask(STREAM)
    until(lambda: len(another.commits) > 1)
    twist.resume.set()
    connection.getresponse().read()
    assert len(providers.calls) == 2 and standing(one) == (providers.bill, True, 0)


def test_a_call_that_has_waited_long_enough_is_refused(start, providers):
    gateway, refusals = start(), []
    gateway.payer = {"wait_seconds": 0.2, "on_refusal": lambda check, why: refusals.append(why.decision)}
    _stalled = hold_it_all(gateway, providers)
    response = answer(gateway)
    assert (response.status, response.headers["x-should-retry"], refusals) == (402, "false", ["BLOCK"])
    assert json.loads(response.body)["error"]["type"] == "billing_error"
    assert gateway.commits[-1][0].least_while_busy is None


def test_only_an_answer_that_runs_into_a_lowered_cap_counts_as_shortened(start, providers):
    gateway, shortened = start(), []
    gateway.payer = {"on_shortened": lambda: shortened.append(len(providers.calls))}
    answer(gateway, messages(cap=128_000))
    providers.output_tokens = 128_000
    answer(gateway, messages(cap=2000))
    answer(gateway, messages(cap=128_000))
    assert shortened == [3] and providers.bill <= 1


def test_a_run_whose_writes_stall_holds_up_no_other(start):
    gateway, resume = start(), threading.Event()
    gateway.submit = lambda commands: (commands[0].run != "r" or resume.wait(60)) and gateway.client.submit(commands)
    stalled = [gateway.ask(STREAM) for _ in range(10)]
    assert answer(gateway, run="other").status == 200
    resume.set()
    assert [connection.getresponse().status for connection in stalled] == [200] * 10
