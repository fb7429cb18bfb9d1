from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ledger.budget.calls import ObservedCall, Tokens
from ledger.common.money import round_up
from ledger.pricing.prices import current_prices
from ledger.pricing.rates import own_prices
from tests.support.commands import runtab, write
from tests.support.transcripts import HAIKU, answer, grow, priced, session

MODELS = [model.id for p in providers if p.id in ("anthropic", "openai", "google", "deepseek") for model in p.models]
counts = st.sampled_from([0, 1, 100_000, 200_000, 272_000]) | st.integers(0, 400_000)


@settings(max_examples=600)
@given(
    st.sampled_from(MODELS),
    st.builds(Tokens, counts, counts, counts, counts, counts, st.integers(0, 3)),
    st.datetimes(datetime(2025, 1, 1), datetime(2027, 6, 1), timezones=st.just(UTC)),
    st.sampled_from([None, None, ("speed", "fast"), ("service_tier", "priority")]),
)
def test_a_cached_rate_gives_the_librarys_own_price(model, tokens, at, context):
    price = current_prices(Path.cwd()).of(ObservedCall(model, at.isoformat(), tokens, context[1] if context else ""))
    assume(price and model not in own_prices(Path.cwd()))
    usage = Usage(
        input_tokens=tokens.prompt,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write + tokens.cache_write_1h,
        cache_write_1h_tokens=tokens.cache_write_1h,
        web_searches=tokens.web_searches,
    )
    theirs = calc_price(usage, model, genai_request_timestamp=at, price_context=context and dict([context]))
    assert price.of(tokens) == round_up(theirs.total_price)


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
