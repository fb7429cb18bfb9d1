"""The rates that the supplement adds, against the figures in its sources."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from genai_prices.data import providers

from ledger.pricing.prices import current_prices
from ledger.pricing.supplement import supplement
from ledger.providers.openai.responses import ResponsesCall
from ledger.rules.budget.calls import ObservedCall, Tokens

SHORT, LONG = 1000, 300_000


def price_of(model, tokens, tier="", day="2026-11-20", details=None):
    call = ObservedCall(model, f"{day}T12:00:00Z", tokens, tier, details=details)
    return current_prices(Path.cwd() / ".runtab").of(call)


@pytest.mark.parametrize(
    ("model", "tier", "day", "prompt", "rates"),
    [
        ("gemini-2.5-pro", "flex", "2026-11-20", LONG, "1.25 7.5 0.25"),
        ("gemini-3.1-pro-preview", "priority", "2026-11-20", LONG, "7.2 32.4 0.72"),
        ("gemini-3.5-flash", "flex", "2026-11-20", SHORT, "0.75 4.5 0.08"),
        ("gemini-3.5-flash-lite", "flex", "2026-11-20", SHORT, "0.15 1.25 0.02"),
        ("gemini-3.8-flash", "priority", "2026-11-20", SHORT, "1.35 6.75 0.135"),
        ("gemini-3.8-flash", "priority", "2027-01-02", SHORT, "2.7 13.5 0.27"),
        ("gemini-3.8-flash-cyber", "", "2026-11-20", SHORT, "1.5 7.5 0.15"),
        ("gpt-5.6", "priority", "2026-07-28", SHORT, "10 60 1 12.5"),
        ("gpt-5.6-luna", "priority", "2026-09-06", SHORT, "0.4 2.4 0.04 0.5"),
        ("gpt-5.6-cyber", "", "2026-11-20", 272_000, "12.5 75 1.25 15.625"),
        ("gpt-5.6-cyber", "", "2026-11-20", 272_001, "25 112.5 2.5 31.25"),
        ("gpt-6-cyber", "", "2026-11-20", LONG, "40 150 4 50"),
        ("gpt-6-cyber", "", "2026-12-20", LONG, "40 150 4 50"),
    ],
)
def test_a_gap_has_its_sources_rates(model, tier, day, prompt, rates):
    right = tuple(map(Decimal, rates.split()))
    assert price_of(model, Tokens(prompt), tier, day)[: len(right)] == right


def test_a_long_prompt_that_no_list_prices_is_unknown_and_held_high():
    assert price_of("gpt-5.5-cyber", Tokens(SHORT)) and price_of("gpt-5.5-cyber", Tokens(LONG)) is None
    at = datetime(2026, 11, 20, tzinfo=UTC)
    assert current_prices(Path.cwd() / ".runtab").dearest("gpt-5.5-cyber", LONG, at=at).input == 25


@pytest.mark.parametrize(
    ("model", "tier", "long", "dollars"),
    [
        ("gpt-6-sol", "", 100_000, "0.5"),
        ("gpt-6-sol", "", 40_000, "0.35"),
        ("gpt-6-sol", "priority", 100_000, "1"),
        ("gpt-6-sol", "", 100_001, None),
        ("gpt-5", "", 100_000, None),
    ],
)
def test_writes_to_the_12_hour_cache(model, tier, long, dollars):
    price = price_of(model, used := Tokens(cache_write=100_000), tier, details={"ttl_12h_tokens": long})
    assert (price and price.of(used)) == (dollars and Decimal(dollars))


def test_a_call_that_asks_for_the_12_hour_cache_is_held_at_its_rate():
    def hold(ttl):
        body = {
            "model": "gpt-6-sol",
            "input": "x" * 99_000,
            "service_tier": "default",
            "prompt_cache_options": {"ttl": ttl},
        }
        call = ResponsesCall("/v1/responses", "", {}, json.dumps(body).encode())
        return call.hold_for(current_prices(Path.cwd() / ".runtab"), 0)

    assert hold("12h") == 2 * hold("30m")


def test_each_gap_names_models_that_the_library_has():
    listed, gaps = {(each.id, model.id) for each in providers for model in each.models}, supplement()
    for gap in (*gaps.tiers, *gaps.long_context, *gaps.long_cache):
        assert all(any((provider, model) in listed for provider in gap.providers) for model in gap.models), gap
