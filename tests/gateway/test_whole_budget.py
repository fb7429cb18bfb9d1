"""A long conversation is held for what the provider counted, so it can use its budget, and still never passes it."""

import os
import threading
from decimal import Decimal

import pytest

from ledger.gateway import counts
from tests.support.bare_gateway import bare_gateway
from tests.support.commands import runtab, spawn, write
from tests.support.counting_providers import CountingProviders
from tests.support.gateway import chat, gemini, messages, responses
from tests.support.needs import program
from tests.support.providers import RATES

MARK = {"cache_control": {"type": "ephemeral"}}
OPUS, SONNET = "claude-opus-5-6", "claude-sonnet-4-5"
THINKING = {"type": "enabled", "budget_tokens": 31_999}


@pytest.fixture
def providers(sqlite_store):
    with CountingProviders() as running:
        running.output_tokens = 500
        yield running


@pytest.fixture
def bare(providers):
    with bare_gateway(providers.url, counting=3) as running:
        yield running


def words(tokens):
    return "word " * tokens


def texts(context, turn):
    return [words(context), *(f"turn {n} {words(50)}" for n in range(2 * turn))]


def roles(said):
    return [{"role": "assistant" if n % 2 else "user", "content": text} for n, text in enumerate(said)]


def claude(said, model=OPUS, cap=128_000, **more):
    """As Claude Code does, it marks only the last message, which it turns into a block for that."""
    *earlier, last = roles(said)
    last["content"] = [{"type": "text", "text": last["content"], **MARK}]
    return messages(cap=cap, model=model, stream=True, messages=[*earlier, last], **more)


APIS = {
    "messages": claude,
    "chat": lambda said: chat(cap=None, model="gpt-6.3-astra", stream=True, messages=roles(said)),
    "responses": lambda said: responses(roles(said), cap=None, model="gpt-6.3-astra"),
    "gemini": lambda said: gemini(cap=None, contents=[{"role": "user", "parts": [{"text": t}]} for t in said]),
}


def send(bare, call, run="r", headers=()):
    connection = bare.ask(call, run, headers)
    answer = connection.getresponse()
    answer.read()
    connection.close()
    return answer


def until_refused(ask, call_at):
    assert next(status for turn in range(400) if (status := ask(call_at(turn)).status) != 200) == 402


def assert_used_up(providers, limit):
    """An uncached call writes the whole cache, and Anthropic's may be served in the US, for a tenth more."""
    last = providers.calls[-1]
    model = last.json.get("model", "gemini-2.5-flash").split("-2025")[0]
    rate, _, output = map(Decimal, RATES[model])
    dearer = Decimal("1.375") if "claude" in model else Decimal("2.5") if "gpt" in model else 1
    uncached = (providers.prompts[-1] * rate + 2000 * output) * dearer / 10**6
    print(f"{model}: {providers.prompts[-1]} tokens, ${providers.bill} of ${limit}, {len(providers.countings)} counts")
    assert 0 <= Decimal(limit) - providers.bill < uncached


def input_held(bare, model=OPUS):
    """The tokens of input that the last check allowed for."""
    check = next(commands[0] for commands in reversed(bare.commits) if commands[0].op == "check")
    rate, _, output = map(Decimal, RATES[model])
    return (check.least_cost * 10**6 / Decimal("1.1") - 1025 * output) / (rate * Decimal("1.25"))


@pytest.mark.parametrize("caches", [True, False], ids=["cached", "cache expired"])
@pytest.mark.parametrize(("context", "limit"), [(150_000, 15), (94_000, 5)])
@pytest.mark.slow
def test_a_lone_caller_uses_its_budget_with_no_counting_route(bare, providers, context, limit, caches):
    runtab(f"start r --cost {limit}")
    providers.counts, providers.caches, providers.output_tokens = False, caches, 8000
    until_refused(lambda call: send(bare, call), lambda turn: claude(texts(context, turn)))
    assert_used_up(providers, limit)


@pytest.mark.parametrize("api", APIS)
def test_each_api_does_through_the_service(gateway, providers, api):
    limit = "0.5" if api == "gemini" else "12"
    runtab(f"start r --cost {limit}")
    key, providers.counts, providers.output_tokens = gateway.key_for("r"), False, 8000
    until_refused(lambda call: gateway.call(key, call), lambda turn: APIS[api](texts(40_000, turn)))
    assert_used_up(providers, limit)
    runtab("replay")


@pytest.mark.parametrize(("api", "limit"), [("messages", "1"), ("responses", "3.5"), ("gemini", "0.06")])
def test_a_first_call_that_its_bytes_would_refuse_is_counted_and_leaves_no_refusal(bare, providers, api, limit):
    runtab(f"start r --cost {limit}")
    assert send(bare, APIS[api](texts(150_000, 0))).status == 200
    assert (len(providers.countings), len(providers.calls)) == (1, 1)
    assert "BLOCK" not in runtab("history r").out


def test_nothing_is_counted_while_money_is_plentiful_or_the_run_is_stopped(bare, providers):
    runtab("start r --cost 100")
    assert send(bare, claude(texts(50_000, 0))).status == 200
    assert [commands[0].op for commands in bare.commits] == ["check", "spend"]
    runtab("spend r --cost 100")
    assert send(bare, claude(texts(60_000, 0))).status == 402
    assert not providers.countings


@pytest.mark.parametrize("count", [{"input_tokens": 0}, {"input_tokens": 12}, {"input_tokens": "many"}, [], None])
def test_a_count_that_is_late_or_not_credible_leaves_the_bytes(bare, providers, count):
    runtab("start r --cost 1")
    done = threading.Event()
    providers.count = lambda exchange: (200, done.wait(60) if count is None else count)
    assert send(bare, claude(texts(100_000, 0))).status == 402
    done.set()


SEEN = [words(20_000), "yes", "go on"]
MORE = [*SEEN, "done", "thanks"]


@pytest.fixture
def short(bare, providers):
    """Every call is shortened, and only earlier calls can tell its count."""
    runtab("start r --cost 2.5")
    providers.counts = False
    return bare


def test_marks_may_move_anywhere_and_other_fields_may_change(short):
    def marked(said, at):
        blocks = [[(MARK if n == at else {}) | {"type": "text", "text": text}] for n, text in enumerate(said)]
        return messages(cap=120_000 + at, messages=roles(blocks), metadata={"user_id": str(at)})

    for call in claude(SEEN), marked(MORE, 0), marked(MORE, 3):
        send(short, call._replace(body=call.body | {"stream": False}))
    assert 20_000 < input_held(short) < 22_000


@pytest.mark.parametrize(
    "call",
    [
        claude(MORE, "claude-sonnet-4-6", 200_000),
        claude(MORE, tools=[{"name": "a", "input_schema": {}}]),
        claude(MORE, system="be brief"),
        claude(MORE, thinking={"type": "adaptive"}),
        claude(MORE, a_new_setting=True),
        claude(["1" * 100_000, *MORE[1:]]),
        claude(SEEN[:1]),
    ],
    ids=["model", "tools", "system", "thinking", "unknown setting", "same size", "fewer messages"],
)
def test_a_count_is_no_bound_for_another_prompt(short, call):
    send(short, claude(SEEN))
    send(short, call)
    assert input_held(short, call.body["model"]) > 100_000


def test_a_count_is_no_bound_for_another_token_or_beta(short):
    runtab("start other --cost 2.5")
    send(short, claude(SEEN))
    for run, headers in ("other", {}), ("r", {"anthropic-beta": "another"}):
        send(short, claude(MORE), run, headers)
        assert input_held(short) > 100_000


@pytest.mark.parametrize("first", [{"has_usage": False}, {"cut_after": 2}, {"fail_after": 2}, {"status": 529}, 0, 100])
def test_usage_that_is_missing_or_not_credible_is_no_bound(short, providers, first):
    if isinstance(first, dict):
        providers.next_call(**first)
    else:
        providers.prompt = lambda exchange: (providers.prompts.append(first) or first, 0)
    connection = short.ask(claude(SEEN, cap=4000))
    connection.getresponse().close()
    short.run(short.app.drain())
    send(short, claude(MORE))
    assert input_held(short) > 100_000


def test_what_the_provider_may_have_left_out_is_held_by_its_bytes(short):
    thought = [{"type": "thinking", "thinking": "1" * 30_000, "signature": "s"}]
    tools = [{"name": "a", "description": "2" * 10_000, "defer_loading": True}]
    send(short, claude([SEEN[0], thought, "go on"], tools=tools))
    send(short, claude([SEEN[0], thought, "go on", "done", "thanks"], tools=tools))
    assert 100_000 < input_held(short) < 102_000  # 60,000 were counted


def test_a_count_after_the_providers_edits_is_no_bound(short, providers):
    edits = {"edits": [{"type": "clear_tool_uses_20250919"}]}
    send(short, claude(SEEN, context_management=edits))
    send(short, claude(MORE, context_management=edits))
    assert input_held(short) > 100_000
    providers.count = lambda _: (200, {"input_tokens": 9000, "context_management": {"original_input_tokens": 20_000}})
    send(short, claude(MORE, context_management=edits))
    assert 20_000 < input_held(short) < 22_000


def test_padding_buys_nothing_and_new_pictures_and_those_elsewhere_are_held_whole(short):
    def picture(**source):
        return [{"type": "image", "source": source}]

    seen = [SEEN[0], "yes", picture(type="url", url="https://example.com/a.png"), "yes", "go on"]
    send(short, claude(seen, metadata={"user_id": " " * 100_000}))
    send(short, claude([*seen, "yes", picture(type="base64", data="AAAA"), "yes", "1" * 9000]))
    assert 39_000 < input_held(short) < 42_000


def test_only_so_many_counts_are_kept(request, monkeypatch):
    monkeypatch.setattr(counts, "MOST_KEPT", 1)
    short = request.getfixturevalue("short")
    for said in SEEN, [words(19_000)], MORE:
        send(short, claude(said))
    assert input_held(short) > 100_000


@pytest.mark.slow
def test_the_thinking_budget_steps_down_twice_at_most(bare, providers):
    runtab("start r --cost 0.8")
    until_refused(lambda call: send(bare, call), lambda n: claude(texts(5000, n), SONNET, 32_000, thinking=THINKING))
    assert len({call.cap for call in providers.calls}) > 20
    budgets = [call.json["thinking"]["budget_tokens"] for call in providers.calls]
    assert (budgets, set(budgets)) == (sorted(budgets, reverse=True), {31_999, 8192, 1024})


def told(answer):
    return answer.status, answer.getheader("x-runtab-remaining"), answer.getheader("x-runtab-shortened")


def test_programs_are_told_what_remains_and_when_an_answer_was_shortened(bare, providers):
    runtab("start r --cost 10")
    providers.next_call(headers={"X-Runtab-Remaining": "999", "x-runtab-shortened": "1"})
    assert told(send(bare, messages())) == (200, "10", None)
    runtab(f"spend r --cost {Decimal('9.5') - providers.bill}")
    providers.next_call(status=529)
    assert told(send(bare, messages())) == (529, "0.5", None)
    assert told(send(bare, messages(cap=128_000, stream=True))) == (200, "0.5", str(providers.calls[-1].cap))
    runtab(f"spend r --cost {Decimal('0.49') - providers.calls[-1].cost}")
    assert told(send(bare, messages())) == (402, "0.01", None)
    assert [commands[0].op for commands in bare.commits].count("check") == 4


def test_what_remains_is_the_least_of_limit_and_caps_and_is_absent_without_either(bare, providers):
    runtab("start r --cost 0")
    providers.next_call(headers={"x-runtab-remaining": "999"})
    assert told(send(bare, messages())) == (200, None, None)
    runtab("start capped --cost 10")
    runtab("cap set all --cost 3 --per day --reason test")
    assert Decimal(told(send(bare, messages(), "capped"))[1]) == 3 - providers.bill + providers.calls[-1].cost


@pytest.mark.parametrize(("context", "limit"), [(140_000, 15), (84_000, 5)])
def test_claude_code_uses_its_budget_with_no_counting_route(providers, context, limit):
    providers.turns, providers.output_tokens, providers.counts = 1000, 100_000, False
    env = {name: os.environ[name] for name in ("PATH", "HOME", "CLAUDE_CONFIG_DIR", "RUNTAB_RESIDENT", "RUNTAB_STORE")}
    env |= {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": providers.url}
    env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_COMPACT": "1"}
    options = "--model", OPUS, "--allowedTools", "Bash(echo *)", "--append-system-prompt-file"
    agent = program("claude"), *options, str(write("context.txt", "the " * context)), "-p", "go"
    spawn(f"exec r --gateway --cost {limit} --", *agent, env=env, status=3)
    assert_used_up(providers, limit)
    runtab("replay")
