import re
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from ledger.common.errors import InvalidInput
from ledger.common.money import round_up
from ledger.pricing.prices import current_prices
from ledger.pricing.rates import own_prices
from ledger.providers.models import family_of, provider_of
from ledger.providers.registry import PROVIDERS
from ledger.rules.budget.calls import ObservedCall, Tokens
from tests.support.commands import runtab, write
from tests.support.transcripts import HAIKU, answer, cost_state, grow, priced, session

MODELS = [model.id for p in providers if p.id in ("anthropic", "openai", "google", "deepseek") for model in p.models]
counts = st.sampled_from([0, 1, 100_000, 200_000, 272_000]) | st.integers(0, 400_000)


def prices():
    return current_prices(Path.cwd() / ".runtab")


@settings(max_examples=600, suppress_health_check=[HealthCheck.filter_too_much])
@given(
    st.sampled_from(MODELS),
    st.builds(Tokens, counts, counts, counts, counts, counts, st.integers(0, 3)),
    st.datetimes(datetime(2025, 1, 1), datetime(2027, 6, 1), timezones=st.just(UTC)),
    st.sampled_from(["", "", "", "fast", "priority", "flex", "batch"]),
)
def test_a_cached_rate_is_the_librarys_own_and_no_gap_in_it_is_filled_cheaply(model, tokens, at, mode):
    price = prices().of(ObservedCall(model, at.isoformat(), tokens, mode))
    assume(price and model not in own_prices(Path.cwd() / ".runtab"))
    usage = Usage(
        input_tokens=tokens.prompt,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write + tokens.cache_write_1h,
        cache_write_1h_tokens=tokens.cache_write_1h,
        web_searches=tokens.web_searches,
    )
    context = dict.fromkeys(["speed", "service_tier", "processing"], mode)
    provider = next((p.name for p in PROVIDERS if p.unlisted_models and re.match(p.unlisted_models, model)), None)
    theirs = calc_price(usage, model, provider_id=provider, genai_request_timestamp=at, price_context=context)
    rates = theirs.model_price
    assume(mode != "flex" or rates != theirs.model.get_prices(at))  # only the supplement has that tier
    gap = mode or "cyber" in model or (tokens.web_searches and not rates.web_searches_kcount)
    gap = gap or (tokens.cache_write + tokens.cache_write_1h and not rates.cache_write_1h_mtok)
    assert price.of(tokens) >= round_up(theirs.total_price)
    assert gap or price.of(tokens) == round_up(theirs.total_price)


def test_the_flag_for_an_unpriced_model_shows_the_lines_that_clear_it(ledger):
    run = ledger.start("r")
    run.read(session(answer("a", model="house-model", input_tokens=1_000_000)))
    (flag,) = run.status().cost.unknown
    write(".runtab/settings.yaml", flag.reason[flag.reason.index("prices:") :].replace("N", "2"))
    run.check()
    assert run.status().used.cost == 2


@pytest.mark.parametrize(
    ("entry", "dollars"),
    [
        ("mine: {like: claude-haiku-4-5}", "1.1"),
        ("mine: {like: claude-opus-5-6}", "4.2"),
        ("mine: {input: $3, output: 9, cache_read: 0.5}", "3.5"),
        ("mine: {input: 3, output: 9}", "6"),
    ],
)
def test_the_settings_price_a_model(entry, dollars):
    write(".runtab/settings.yaml", f"prices: {{{entry}}}")
    call = answer("a", model="mine", input_tokens=1_000_000, cache_read_input_tokens=1_000_000)
    assert priced(session(call)) == (Decimal(dollars), [])


@pytest.mark.parametrize("entries", ["a: {like: b}, b: {like: a}", "a: {like: nonesuch}"])
def test_a_likeness_that_leads_nowhere_is_no_price(entries):
    write(".runtab/settings.yaml", f"prices: {{{entries}}}")
    assert "no price for model a" in priced(session(answer("x", model="a", input_tokens=1)))[1][0]


def test_a_new_price_applies_to_new_calls_only(ledger):
    run = ledger.start("r")
    run.read(session(answer("a", dollars=1)))
    write(".runtab/settings.local.yaml", f"prices: {{{HAIKU}: {{input: 0.25, output: 1}}}}")
    grow(answer("b", dollars=1))
    run.check()
    assert run.spend(model=HAIKU, input_tokens=1_000_000).cost == Decimal("0.25")
    assert run.status().used.cost == Decimal("1.50")
    Path(".runtab/settings.local.yaml").unlink()
    runtab("replay")


def test_a_remembered_total_gives_way_to_a_new_call_and_to_a_new_price():
    path = session(answer("a", dollars=1))
    assert priced(path) == priced(path) == (1, [])
    grow(answer("b", dollars=2))
    assert priced(path) == (3, [])
    write(".runtab/settings.yaml", f"prices: {{{HAIKU}: {{input: 2, output: 1}}}}")
    assert priced(path) == (6, [])


def test_a_rate_finer_than_a_billionth_still_replays(ledger):
    write(".runtab/settings.yaml", "prices: {house: {input: 0.333333333, output: 1}}")
    run = ledger.start("r")
    assert run.spend(model="house", cache_write_tokens=2_000_000).cost == Decimal("0.833333333")
    run.read(session(answer("a", model="house", cache_creation_input_tokens=2_000_000)))
    runtab("replay")


AT = "2026-12-20T10:00:00Z"
BEDROCK = "us.anthropic.claude-sonnet-4-20250514-v1:0"
M = 1_000_000


def cost(model, mode="", details=None, us_only=False, **used):
    price = prices().of(ObservedCall(model, AT, Tokens(**used), mode, us_only, details=details))
    return price and float(price.of(Tokens(**used)))


@pytest.mark.parametrize(
    ("model", "provider", "family"),
    [
        ("claude-opus-5-6[1m]", "anthropic", "anthropic"),
        (BEDROCK, "aws", "anthropic"),
        (f"arn:aws:bedrock:us-east-1:1:inference-profile/{BEDROCK}", "aws", "anthropic"),
        ("claude-sonnet-4@20250514", "google", "anthropic"),
        ("openai.gpt-5.5", "aws", "openai"),
        ("o3", "openai", "openai"),
        ("models/gemini-2.5-pro", "google", "google"),
        ("house", None, None),
    ],
)
def test_a_name_tells_who_bills_and_who_made_it(model, provider, family):
    assert (provider_of(model), family_of(model)) == (provider, family)


@pytest.mark.parametrize(
    ("model", "dollars"),
    [
        (BEDROCK, 3.0225),
        (f"{BEDROCK}[1m]", 3.0225),
        ("claude-sonnet-4@20250514", 3.0225),
        ("claude-sonnet-4-20250514", 3.0225),
        ("claude-sonnet-4-0", 3.0225),
        ("global.anthropic.claude-sonnet-4-5-20250929-v1:0", 3.0225),
        ("eu.anthropic.claude-sonnet-4-5-20250929-v1:0", 3.32475),
        ("openai.gpt-5.5", 5.5495),
    ],
)
def test_a_long_prompt_is_dearer_under_any_name(model, dollars):
    assert cost(model, input=500_000, output=1000) == dollars


def test_a_flat_price_for_the_makers_name_leaves_the_clouds_alone():
    write(".runtab/settings.yaml", "prices: {claude-sonnet-4-20250514: {input: 1, output: 1}}")
    assert cost(BEDROCK, input=500_000, output=1000) == 3.0225


@pytest.mark.parametrize(
    ("model", "mode", "used", "dollars"),
    [
        (BEDROCK, "", {"cache_write_1h": 100_000}, 0.6),
        (BEDROCK, "", {"web_searches": 20}, 0.2),
        ("gpt-5.5", "", {"web_searches": 20}, 0.2),
        ("gpt-5.3-codex", "", {"web_searches": 20}, 0.2),
        ("gemini-2.5-flash-image", "", {"web_searches": 20}, 0.7),
        ("deepseek-chat", "", {"web_searches": 1}, None),
        ("text-embedding-3-small", "", {"output": 1}, None),
        ("gpt-6.2-sol-healthcare", "fast", {"cache_write": 100_000}, 0.5),
        ("gpt-5.5-pro", "flex", {"input": M}, 30),
    ],
)
def test_a_missing_rate_is_never_cheap(model, mode, used, dollars):
    assert cost(model, mode, **used) == dollars


@pytest.mark.parametrize(
    ("mode", "dollars"),
    [("", 0.3), ("default", 0.3), ("ultrafast", 0.9), ("fast", 0.6), ("batch", 0.15), ("warp", None)],
)
def test_a_tier_has_its_own_price_or_none(mode, dollars):
    assert cost("gpt-6.2-sol", mode, input=100_000, output=10_000) == dollars


@pytest.mark.parametrize(
    ("model", "details", "used", "dollars"),
    [
        ("gemini-2.5-flash-lite", {"input_audio_tokens": M // 2}, {"input": M}, 0.2),
        ("gemini-2.5-flash-lite", {"input_audio_tokens": M}, {"input": M, "cache_read": M}, 0.31),
        ("gemini-2.5-flash-lite", {"input_audio_tokens": 2 * M}, {"input": M, "cache_read": M}, 0.33),
        ("gemini-2.5-flash-lite", {"input_image_tokens": M, "output_audio_tokens": 0}, {"input": M}, 0.1),
        ("gemini-2.5-flash-image", {"output_image_tokens": M}, {"output": M}, 30),
        ("gpt-5.5", {"storage_searches": 1000}, {}, 2.5),
        ("gpt-5.5", {"output_reasoning_tokens": M}, {"output": M}, 30),
        ("claude-opus-5-6", {"input_image_tokens": M}, {"input": M}, 4),
        ("gpt-5.5", {"output_image_tokens": 1}, {"output": 1}, None),
        ("gpt-5.5", {"code_executions": 1}, {}, None),
        ("gpt-5.5", {"teleports": 1}, {}, None),
        ("gpt-5.5", {"web_searches": 1}, {}, None),
        ("gpt-4o-audio-preview", {"input_audio_tokens": 1}, {"input": 1}, None),
        ("gemini-2.5-flash-image", {"output_image_tokens": 2}, {"output": 1}, None),
    ],
)
def test_a_detail_is_priced_at_its_own_rate_or_not_at_all(model, details, used, dollars):
    assert cost(model, details=details, **used) == dollars


def test_a_models_discount_comes_before_its_providers():
    write(".runtab/settings.yaml", "discounts: {Anthropic: 20%, claude-haiku-4-5: 0, aws: -10, openai: 12.5}")
    assert cost("claude-opus-5-6", input=M) == 3.2
    assert cost("claude-opus-5-6", input=M, us_only=True) == 3.52
    assert cost("claude-haiku-4-5-20251001", input=M) == 1
    assert cost(BEDROCK, input=100_000) == 0.33
    assert cost("gpt-5.5", details={"storage_searches": 400}) == 0.875
    assert prices().discount_of("gemini-2.5-pro") == 0


def test_a_discount_is_recorded_with_the_price(ledger):
    write(".runtab/settings.yaml", "discounts: {anthropic: -10}")
    run = ledger.start("r")
    run.read(session(answer("a", dollars=1)))
    assert run.spend(model=HAIKU, input_tokens=M).cost == Decimal("1.1")
    write(".runtab/settings.yaml", "")
    runtab("replay")
    assert run.status().used.cost == Decimal("2.2")


@pytest.mark.parametrize(
    "mistake",
    ["{aws: 100}", "{aws: ten}", "{aws: true}", "{aws: .nan}", "{aws: }", "10", "{bedrock: -10}", "{gpt-5.5 fast: -1}"],
)
def test_a_mistake_in_the_discounts_makes_costs_unknown(ledger, mistake):
    run = ledger.start("r")
    write(".runtab/settings.yaml", f"discounts: {mistake}")
    with pytest.raises(InvalidInput, match="discounts"):
        cost(HAIKU, input=1)
    run.spend(model=HAIKU, input_tokens=M)
    assert "discounts" in run.status().cost.unknown[0].reason


def test_the_dearest_rates_are_those_that_the_prompt_could_reach():
    write(".runtab/settings.yaml", "discounts: {openai: 10}")
    dearest = partial(prices().dearest, at=datetime.fromisoformat(AT))
    assert dearest("gpt-6.2-sol", 272_000)[:2] == (2, 10)
    assert dearest("gpt-6.2-sol", 272_001)[:2] == (4, 15)
    assert dearest("gpt-6.2-sol", M, "ultrafast").of(Tokens(output=M)) == Decimal("40.5")
    assert dearest(HAIKU, 1, us_only=True).input == Decimal("1.1")
    assert dearest("gpt-6.2-sol", 1, "warp") is dearest("house", 1) is None


def test_a_clients_total_does_not_take_the_discount_back(ledger):
    write(".runtab/settings.yaml", "discounts: {anthropic: 20}")
    run = ledger.start("r")
    run.read(session(answer("a", dollars=1)))
    assert run.status().used.cost == Decimal("0.8")
    grow(cost_state(2))
    run.check()
    assert run.status().used.cost == Decimal("1.6")
    runtab("replay")
