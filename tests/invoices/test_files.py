from decimal import Decimal

import pytest

from ledger.common.errors import InvalidInput
from ledger.providers.models import common_name
from ledger.providers.openai.bills import model_in
from projections.invoices.files import read_bills
from tests.support.bills import console, cost_report, openai_csv, openai_json
from tests.support.commands import write

SONNET, SONNET_ID = "Claude Sonnet 4.5", "claude-sonnet-4-5-20250929"
HEADER = "usage_date_utc,model,cost_usd\n"
SEMICOLONS = HEADER.replace(",", ";")


def read(*paths):
    (bill,) = read_bills(paths)
    return [(line.day.day, line.item, line.amount) for line in bill.lines]


def total(*paths):
    return sum(amount for _, _, amount in read(*paths))


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("claude-sonnet-4-5", [SONNET, SONNET_ID, "anthropic/claude-sonnet-4.5", "claude-sonnet-4-5[1m]"]),
        ("claude-haiku-3-5", ["Claude Haiku 3.5", "claude-3-5-haiku-20241022", "claude-3-5-haiku-latest"]),
        ("claude-sonnet-3-5", ["Claude 3.5 Sonnet 2024-10-22"]),
        ("claude-opus-4", ["Claude Opus 4", "claude-opus-4-0", "claude-opus-4-20250514"]),
        ("gpt-5.1", ["gpt-5.1", model_in("batch api | gpt-5_1-2025-11-13")]),
        ("gpt-4o-mini", [model_in("evals | gpt-4o-mini-2024-07-18, input")]),
        ("ft-gpt-4o", [model_in("ft-gpt-4o-2024-08-06, input"), "ft:gpt-4o-2024-08-06:acme::x1"]),
    ],
)
def test_a_model_has_one_name(name, spellings):
    assert {common_name(spelling) for spelling in spellings} == {name}


def test_anthropics_report_is_dollars():
    assert read(cost_report([1], (1, SONNET_ID, "123.45"))) == [(1, "claude-sonnet-4-5", Decimal("1.2345"))]


@pytest.mark.parametrize("form", [openai_json, openai_csv])
def test_openais_costs_are_in_dollars(form):
    path = form(
        [1, 2, 3], (1, "o3, input", 1.1), (1, "o3, output", "0E-6176"), (2, "assistants api | file search", "2")
    )
    assert read(path) == [(1, "o3", Decimal("1.1")), (1, "o3", 0), (2, "assistants api | file search", 2)]
    assert len(read_bills([path])[0].days) == 3


def test_seconds_that_a_spreadsheet_shortened_give_way_to_the_written_time():
    path = openai_csv([1], (1, "o3, input", 3))
    assert read(write(path, path.read_text().replace("1772323200", "1.77E+09"))) == [(1, "o3", 3)]


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{HEADER}2026-03-14,{SONNET},1234.5\r\n\r\n",
        f"sep=;\n{SEMICOLONS}14.03.2026;{SONNET};1.234,50\n;;\n",
        f'March\n\nUsage Date UTC,Model,Cost (USD)\n3/14/26,{SONNET},"$1,234.50"\nTotal,,1234.5\n',
        f"cost_usd\tmodel\tusage_date_utc\n1.2345E+03\t{SONNET}\t46095\n",
        f"{HEADER}14-Mar-26,{SONNET},1234.50\n",
    ],
)
def test_a_spreadsheet_changes_nothing(text):
    assert read(write("bill.csv", text)) == [(14, "claude-sonnet-4-5", Decimal("1234.5"))]


def test_the_files_name_settles_the_order_of_day_and_month():
    path = write("claude_api_cost_2026_03_01_to_2026_03_08.csv", f"{HEADER}03/04/2026,{SONNET},1\n")
    assert read(path) == [(4, "claude-sonnet-4-5", 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}03/04/2026,x,1", "line 2: '03/04/2026' could be 2026-04-03 or 2026-03-04"),
        (f"{SEMICOLONS}2026-03-04;x;1,234", "line 2: '1,234' could be 1234 or 1.234"),
        (f"{HEADER}2026-03-04,x,1\n2026-03-04,x,NaN", "line 3: 'NaN' is not an amount"),
        (f"{HEADER}2026-03-04,x,", "line 2: '' is not an amount"),
        (f"{HEADER}2026-03-04,x,1,50", "line 2 has 4 cells"),
        (f"{HEADER}2026-03-04,x,1\n,x,1", "line 3: '' is not a UTC day"),
        ("start_time,amount_value,amount_currency\n1772323200,1,eur", "in 'eur'"),
        ("start_time,end_time,amount_value\n1772323200,1775001600,1", "more than a day"),
        ("usage_date_utc,usage_output_tokens\n2026-03-04,5", "no money"),
        ("start_time,amount_value\n1772323200,", "no money"),
        (HEADER, "no money"),
        ("", "no money"),
        ('{"data": []}', "no money"),
        (
            '{"data": [{"start_time": 1772323200, "end_time": 1772409600, "results": [{"tokens": 5}]}]}',
            "no money",
        ),
        ('{"data": [{"start_time": 1772323200, "end_time": 1775001600, "results": []}]}', "not one UTC day"),
        ('{"data": [', "not valid JSON"),
        ("date,cost\n2026-03-04,1", "not a bill that runtab reads"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(text, message):
    with pytest.raises(InvalidInput, match=f"^bill: .*{message}"):
        read(write("bill", text))


def test_pages_add_up_and_none_may_be_missing():
    first, second, third = (
        cost_report([day], (day, SONNET_ID, "100"), name=f"{day}.json", has_more=day < 3) for day in (1, 2, 3)
    )
    assert total(third, first, second) == 3
    assert total(write("all.json", "\n".join(page.read_text() for page in (first, second, third)))) == 3
    for pages in ([first], [first, third], [first, first, second]):
        with pytest.raises(InvalidInput, match="a page is missing"):
            read(*pages)


def test_a_day_in_several_files_counts_once():
    path = console((1, SONNET, "1.00"), (1, SONNET, "1.00"), (2, SONNET, "3.00"))
    assert total(path, path) == 5
    assert total(path, cost_report([1, 2, 3], (1, None, "200.4"), (3, SONNET_ID, "700"))) == 12


def test_of_a_day_that_was_exported_before_it_ended_the_fuller_counts():
    early, late = console((1, SONNET, "1.00"), name="early.csv"), console((1, SONNET, "4.00"), name="late.csv")
    assert total(early, late) == total(late, early) == 4
    assert "early.csv has only $1.00 for 2026-03-01" in read_bills([early, late])[0].notes[0]


def test_exports_of_different_workspaces_add_up():
    assert total(*(console((1, SONNET, "1.00"), name=name, workspace=name) for name in "ab")) == 2


def test_exports_that_contradict_each_other_are_refused():
    with pytest.raises(InvalidInput, match="disagree about 2026-03-01"):
        read(console((1, SONNET, "1.00")), console((1, "Claude Opus 4", "2.00"), name="other.csv"))
