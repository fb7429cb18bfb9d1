import pytest

from tests.support.bills import console, cost_report, openai_csv, openai_json
from tests.support.commands import runtab
from tests.support.needs import shared

SONNET, SONNET_ID, HAIKU_ID = "Claude Sonnet 4.5", "claude-sonnet-4-5-20250929", "claude-haiku-4-5"
REAL = "billing/claude_api_cost_2026_02_08_to_2026_02_15.csv"
# As a ledger has it: not rounded, and with the searches of the 12th inside Sonnet's cost.
AS_BILLED = [(12, SONNET_ID, "6.404"), (12, HAIKU_ID, "0.147"), (14, SONNET_ID, "12.206"), (14, HAIKU_ID, "0.273")]
AS_BILLED += [(15, SONNET_ID, "0.938"), (15, HAIKU_ID, "0.003")]


@pytest.fixture(autouse=True)
def run(sqlite_store):
    runtab("start night")


def spend(*spends, month=3):
    for day, model, cost in spends:
        amount = f"--cost {cost}" if cost else "--unknown-cost"
        runtab(f"spend night {amount} --at 2026-{month:02}-{day:02}T23:30Z", *(["--model", model] if model else []))


def reconcile(*words, status=0):
    return runtab("reconcile --json", *words, status=status).json


def rows(answer):
    return [(int(row["day"][-2:]), row["item"], row["billed"], row["recorded"]) for row in answer["rows"]]


def test_a_ledger_that_matches_the_real_bill_reconciles():
    spend(*AS_BILLED, month=2)
    answer = reconcile(shared(REAL), "--tolerance", "0")
    assert (answer["billed"], answer["recorded"], answer["difference"]) == ("19.97", "19.971", "-0.001")
    assert not any(row["unrecorded"] for row in answer["rows"])


@pytest.mark.parametrize(("day", "billed"), [(12, "6.33"), (14, "12.21"), (15, "0.94")])
def test_a_ledger_that_lacks_a_day_of_the_real_bill_does_not(day, billed):
    spend(*(one for one in AS_BILLED if one[0] != day), month=2)
    assert rows(reconcile(shared(REAL), status=1))[0] == (day, "claude-sonnet-4-5", billed, "0.00")
    text = runtab("reconcile", shared(REAL), status=1).out
    assert f"2026-02-{day}" in text.partition("Billed but not recorded:")[2]


def test_only_the_providers_models_on_the_bills_utc_days_count():
    spend((2, SONNET_ID, 5), (1, SONNET_ID, 9), (3, SONNET_ID, 9), (2, "gpt-5", 9), (2, "gpt-5", None))
    spend((2, f"us.anthropic.{SONNET_ID}-v1:0", 9), (2, "house-model", 9))
    answer = reconcile(console((2, SONNET, "5.00")))
    assert rows(answer) == [(2, "claude-sonnet-4-5", "5.00", "5.00")]
    assert answer["notes"] == ["Left out: $9.00 for house-model, whose provider is not known."]


def test_a_call_that_another_provider_billed_is_not_on_the_makers_bill():
    for provider in ("anthropic", "relay:proxy", "openrouter", "aws", "free"):
        runtab(f"spend night --cost 2 --at 2026-03-02T12:00Z --model {SONNET_ID} --provider {provider}")
    assert rows(reconcile(console((2, SONNET, "4.00")))) == [(2, "claude-sonnet-4-5", "4.00", "4.00")]


@pytest.mark.parametrize(("idle", "name"), [(3, "bill.csv"), (1, "claude_api_cost_2026_03_01_to_2026_03_04.csv")])
def test_spending_on_an_idle_day_is_a_difference(idle, name):
    spend((2, SONNET_ID, 5), (4, SONNET_ID, 5), (idle, SONNET_ID, 1))
    answer = reconcile(console((2, SONNET, "5.00"), (4, SONNET, "5.00"), name=name), status=1)
    assert rows(answer)[0] == (idle, "claude-sonnet-4-5", "0.00", "1.00")


def test_differences_do_not_cancel_out():
    spend((1, SONNET_ID, 4), (2, SONNET_ID, 6))
    answer = reconcile(cost_report([1, 2], (1, SONNET_ID, "500"), (2, SONNET_ID, "500")), status=1)
    assert (answer["ok"], answer["difference"], answer["mismatch"]) == (False, "0.00", "2.00")


@pytest.mark.parametrize(
    ("cost", "tolerance", "status"), [(98, "2", 0), (97.99, "2", 1), (102.01, "2", 1), (95, "5%", 0)]
)
def test_the_tolerance_is_a_share_of_the_bill(cost, tolerance, status):
    spend((1, SONNET_ID, cost))
    assert (
        reconcile(cost_report([1], (1, SONNET_ID, "10000")), "--tolerance", tolerance, status=status)["billed"]
        == "100.00"
    )


@pytest.mark.parametrize("tolerance", ["-1", "nan", "two"])
def test_a_tolerance_is_a_percentage(tolerance):
    assert "percentage" in reconcile(console((1, SONNET, "1")), "--tolerance", tolerance, status=2)["error"]


@pytest.mark.parametrize(("cost", "status"), [("0.03", 0), ("0.04", 1)])
def test_each_row_of_the_consoles_bill_may_be_half_a_cent_out(cost, status):
    spend((1, SONNET_ID, cost))
    assert reconcile(console((1, SONNET, "0.01"), (1, SONNET, "0.01")), status=status)["billed"] == "0.02"


@pytest.mark.parametrize(
    ("fee", "cost", "recorded"), [("web_search", 6, "1.00"), ("web_search", 5, "0.00"), ("code_execution", 6, "0.00")]
)
def test_search_fees_are_found_in_a_models_cost(fee, cost, recorded):
    spend((1, SONNET_ID, cost))
    answer = reconcile(console((1, SONNET, "5.00"), (1, fee, "1.00")), status=int(recorded == "0.00"))
    assert (1, fee.replace("_", " "), "1.00", recorded) in rows(answer)


def test_a_bill_with_no_models_is_compared_by_day():
    spend((1, SONNET_ID, 3), (1, HAIKU_ID, 2))
    assert rows(reconcile(cost_report([1], (1, None, "500")))) == [(1, "all models", "5.00", "5.00")]


@pytest.mark.parametrize(
    ("cost", "recorded", "note"), [(1, "5.00", "$1.00 recorded"), (30, "4.00", "Left out: $30.00")]
)
def test_an_amount_with_no_model_counts_only_if_its_day_has_room(cost, recorded, note):
    spend((1, SONNET_ID, 4), (1, None, cost))
    answer = reconcile(console((1, SONNET, "5.00")), status=int(cost > 1))
    assert answer["recorded"] == recorded
    assert answer["notes"][0].startswith(note)


@pytest.mark.parametrize("model", [SONNET_ID, None])
def test_an_unknown_cost_never_reconciles(model):
    spend((1, SONNET_ID, 5), (1, model, None))
    bill = console((1, SONNET, "5.00"))
    answer = reconcile(bill, status=1)
    assert [answer[key] for key in ("known", "recorded", "difference", "at_least")] == [False, None, None, "5.00"]
    assert "unknown (at least $5.00)" in runtab("reconcile", bill, status=1).out


@pytest.mark.parametrize("form", [openai_json, openai_csv])
def test_each_provider_must_reconcile_by_itself(form):
    spend((1, SONNET_ID, 500), (1, "gpt-5-mini", 2))
    costs = form([1, 2], (1, "gpt-5-mini-2025-08-07, cached input", 2), (2, "o3, output", 1))
    answer = reconcile(console((1, SONNET, "500.00")), costs, status=1)
    assert (answer["billed"], answer["recorded"], rows(answer)[0]) == ("503.00", "502.00", (2, "o3", "1.00", "0.00"))


@pytest.mark.parametrize("model", [["--model", SONNET_ID], []])
def test_a_bounded_cost_explains_a_difference_up_to_its_top(model):
    spend((1, SONNET_ID, 5))
    runtab("spend night --unknown-cost --at-most 2 --at 2026-03-01T12:00Z", *model)
    for billed, status in ("4.00", 1), ("5.00", 0), ("7.00", 0), ("8.00", 1):
        answer = reconcile(console((1, SONNET, billed)), status=status)
        assert [answer[key] for key in ("known", "at_least", "at_most")] == [False, "5.00", "7.00"]
    twice = reconcile(console((1, SONNET, "7.00"), (1, "Claude Haiku 4.5", "2.00")), status=1)
    assert twice["mismatch"].startswith("1.99")
    assert "between $5.00 and $7.00" in runtab("reconcile", console((1, SONNET, "6.00"))).out
