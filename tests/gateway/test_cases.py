"""Answers of real hosts that the gateway once got wrong."""

import json
from decimal import Decimal

from tests.support.gateway_cases import play
from tests.support.needs import ROOT, shared


def played(name):
    return play(json.loads(shared(f"cases/gateway/{name}.json").read_text()))


def test_every_case_is_named_by_a_test():
    tests = "".join(file.read_text() for file in ROOT.glob("tests/gateway/test_*.py"))
    names = [case.stem for case in shared("cases/gateway").glob("*.json")]
    assert names and [name for name in names if f'"{name}"' not in tests] == []


def test_a_count_that_the_stream_corrects_is_not_kept():
    cost = played("slow-stream-revised-input").cost
    assert (cost["known"], Decimal(cost["at_least"])) == (True, Decimal("0.002518"))


def test_an_answer_under_another_name_has_the_price_of_the_model_that_was_asked_for():
    answers, billed, cost = played("answer-names-other-model")
    bill = sum(Decimal(20 + 5 * request["max_tokens"]) for request in billed) / 10**6
    assert cost["known"] and answers[-1][0] == 402
    assert Decimal("0.04") < Decimal(cost["at_least"]) == bill <= Decimal("0.05")


def test_a_page_that_gemini_reads_is_no_search():
    answers, billed, cost = played("gemini-url-context")
    assert cost["known"] and answers[-1][0] == 402
    assert Decimal("0.4") < Decimal(cost["at_least"]) == len(billed) * Decimal("0.011509") <= Decimal("0.45")


def test_a_cache_count_in_two_spellings_is_counted_once():
    cost = played("deepseek-cache-counts").cost
    assert (cost["known"], Decimal(cost["at_least"])) == (True, Decimal("0.001204"))


def test_a_stream_that_has_finished_needs_no_done():
    ((status, text),), _, cost = played("stream-without-done")
    assert (status, text.count("data: ")) == (200, 2)
    assert (cost["known"], Decimal(cost["at_least"])) == (True, Decimal("0.0011"))
