"""A call has the price of whoever bills it."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from ledger import Ledger
from ledger.pricing.prices import current_prices
from ledger.providers.hosts import provider_at
from ledger.rules.budget.calls import ObservedCall, Tokens
from tests.support.commands import runtab, write
from tests.support.gateway_cases import play
from tests.support.needs import shared
from tests.support.team import Team, admin_of
from tests.support.transcripts import HAIKU

RELAY, OSS = "relay:gpu-box", "gpt-oss-120b"


@pytest.fixture
def run():
    return Ledger().start("job")


def set_up(**settings):
    write(".runtab/settings.yaml", json.dumps(settings))


def input_rate(model, provider):
    call = ObservedCall(model, "2026-12-01T12:00:00Z", Tokens(1000))
    price = current_prices(Path(".runtab").absolute()).on(provider).of(call)
    return price and price.of(call.tokens) * 1000


def known(cost):
    return Decimal(cost["at_least"]) if cost["known"] else None


def total():
    runtab("replay")
    return known(runtab("status job --json").json["cost"])


def played(name, provider, **settings):
    case = json.loads(shared(f"cases/gateway/{name}.json").read_text())
    gateway = {"gateway": {"openai": {"provider": provider}}} if provider else {}
    return play(case | {"settings": case.get("settings", {}) | gateway | settings})


@pytest.mark.parametrize("provider", ["openrouter", None])
def test_a_stated_cost_is_not_lost(provider):
    assert known(played("openrouter-stated-cost", provider).cost) == Decimal("0.02045")


def test_an_open_model_has_its_hosts_price():
    assert known(played("host-price-cerebras", "cerebras").cost) == Decimal("0.0425")


def test_and_none_on_a_host_that_is_not_known():
    [(status, text)], billed, _ = played("host-price-cerebras", None)
    assert (status, billed) == (402, []) and f"{OSS} on relay:127.0.0.1" in text


@pytest.mark.parametrize(
    ("provider", "events", "cost"),
    [
        ("free", [], "0"),
        ("openrouter", [{"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 1, "cost": 0.5}}], "0.5"),
        ("openrouter", [{"choices": [{"delta": {}}], "usage": {"prompt_tokens": 9, "cost": 0.5}}], None),
    ],
)
def test_a_stream_that_stops_early_has_a_known_cost_only_if_it_is_free(provider, events, cost):
    request = {"model": f"openai/{OSS}", "messages": [], "max_tokens": 100, "stream": True}
    first = {"id": "c", "choices": [{"delta": {"content": "o"}}]}
    call = {"api": "openai", "path": "/chat/completions", "request": request, "answer": [first, *events]}
    found = play({"settings": {"gateway": {"openai": {"provider": provider}}}, "calls": [call]}).cost
    assert known(found) == (cost and Decimal(cost))
    assert cost or (Decimal(found["at_least"]), found["at_most"]) == (Decimal("0.5"), None)


@pytest.mark.parametrize(
    ("url", "provider"),
    [
        ("https://api.openai.com/v1", "openai"),
        ("http://api.anthropic.com.:443", "anthropic"),
        ("https://chatgpt.com/backend-api/codex", "openai"),
        ("https://OpenRouter.ai/api/v1", "openrouter"),
        ("https://api.groq.com/openai/v1", "groq"),
        ("http://gpu-box:8000/v1", RELAY),
    ],
)
def test_a_provider_is_told_from_the_url(url, provider):
    assert provider_at(url) == provider


@pytest.mark.parametrize(
    ("model", "makers"),
    [
        ("gpt-5", "gpt-5"),
        ("openai/gpt-5", "gpt-5"),
        ("anthropic/claude-opus-5.6", "claude-opus-5-6"),
        ("vertex_ai/gemini-2.5-flash", "gemini-2.5-flash"),
        ("grok-4", "grok-4"),
        ("mistral-large-latest", "mistral-large-latest"),
    ],
)
def test_behind_a_relay_a_closed_model_keeps_its_makers_price(model, makers):
    assert input_rate(model, RELAY) == input_rate(makers, None) > 0


@pytest.mark.parametrize("model", [OSS, "deepseek-chat", "gemma-3-27b-it", "mistral-7b", "kimi-k2", "llama3:free"])
def test_and_an_open_one_has_none(model):
    assert input_rate(model, RELAY) is None


def test_the_settings_price_a_model_on_one_host():
    own = {f"{OSS} on {RELAY}": {"input": 7, "output": 9}, "house on groq": {"like": "gpt-5"}}
    set_up(prices=own, discounts={"cerebras": 20, "openai": 50})
    assert [input_rate(OSS, host) for host in (RELAY, "relay:other", "cerebras")] == [7, None, Decimal("0.28")]
    assert (input_rate("house", "groq"), input_rate("house", None)) == (Decimal("1.25"), None)
    assert input_rate("gpt-5", RELAY) == input_rate("gpt-5", "openrouter") / 2


def test_a_makers_discount_holds_behind_a_relay_but_not_for_open_weights():
    set_up(prices={OSS: {"input": 7, "output": 9}}, discounts={"anthropic": 15, "openai": 50})
    assert (input_rate(HAIKU, RELAY), input_rate(OSS, RELAY)) == (Decimal("0.85"), 7)


@pytest.mark.parametrize("model", [OSS, "deepseek-r1-distill-llama-70b"])
def test_a_response_of_an_open_model_has_no_price_without_its_host(run, model):
    usage = {"prompt_tokens": 1000, "completion_tokens": 0}
    run.record({"id": "a", "object": "chat.completion", "model": model, "usage": usage, "choices": []})
    assert total() is None


def test_a_model_that_the_gemini_api_reroutes_has_the_dearer_price_unless_its_host_is_known(run):
    rates = [input_rate("gemini-2.5-pro", host) for host in ("google", RELAY, None)]
    assert rates == [Decimal("0.75"), Decimal("1.25"), Decimal("1.25")]
    usage = {"promptTokenCount": 1000, "trafficType": "ON_DEMAND"}
    run.record({"modelVersion": "gemini-2.5-pro", "usageMetadata": usage}, provider="google")
    assert total() == Decimal("0.00125")


def test_a_misspelt_provider_is_named(run):
    assert "did you mean groq?" in runtab("spend job --cost 1 --provider grok", status=None).err
    set_up(prices={f"{OSS} on cerebas": {"input": 7, "output": 9}})
    run.spend(model=OSS, provider="cerebras", input_tokens=1)
    assert "did you mean cerebras?" in runtab("status job").out


@pytest.mark.parametrize("variant", ["", ":free", ":nitro"])
def test_openrouter_is_held_for_its_dearest_route(variant):
    prices = current_prices(Path(".runtab").absolute())
    held, dear = prices.on("openrouter").dearest(f"openai/{OSS}{variant}", 1), prices.on("cerebras").dearest(OSS, 1)
    assert held.input >= dear.input and held.output >= dear.output


OWN_KEY = {"is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}


@pytest.mark.parametrize(
    ("provider", "usage", "cost"),
    [
        ("openrouter", {"cost": 0.01}, "0.01"),
        ("openrouter", {"cost": 0.01, "images": 3}, "0.01"),
        ("openrouter", OWN_KEY | {"cost": 0.01}, "0.21"),
        ("openrouter", OWN_KEY | {"cost": 0.2, "is_byok": False}, "0.2"),
        ("openrouter", {"cost": 0, "is_byok": True}, "0.125"),
        ("openrouter", {"cost": -1}, "0.125"),
        ("openrouter", {"cost": "free"}, "0.125"),
        ("x-ai", {"cost_in_usd_ticks": 30_000_000}, "0.003"),
        ("perplexity", {"cost": {"total_cost": 0.006}}, "0.006"),
        (RELAY, {"cost": 0.01}, "0.125"),
        (None, {"cost": 0}, "0.125"),
        (None, {"cost": 0.3}, "0.3"),
        ("free", {}, "0"),
    ],
)
def test_a_known_hosts_stated_cost_is_the_cost_and_anothers_only_raises_it(run, provider, usage, cost):
    counts = {"prompt_tokens": 100_000, "completion_tokens": 0}
    run.record({"id": "c", "model": "gpt-5", "usage": counts | usage}, provider=provider)
    assert total() == Decimal(cost)


def test_reports_divide_by_provider(run):
    for provider in ("--provider OpenRouter", "--provider aws", ""):
        runtab(f"spend job --model {HAIKU} --cost 2 {provider}")
    rows = runtab("report --by provider --format csv").out.splitlines()
    assert {"openrouter", "aws", "anthropic"} == {row.split(",")[0] for row in rows[1:]}


def test_an_agents_token_cannot_call_a_spend_free(gateway):
    team = Team(admin_of(gateway))
    spend = {"run": team.run, "model": HAIKU, "input_tokens": 1}
    assert team.agent.send("spend", provider="FREE", **spend).status == 403
    assert team.agent.send("spend", provider="aws", **spend).status == 200
