from decimal import Decimal

import pytest

from ledger.common.money import format_money, parse_money


@pytest.mark.parametrize(
    ("given", "spelt"),
    [
        ("0.01", "0.01"),
        ("1.5", "1.50"),
        ("1.500", "1.50"),
        ("007.50", "7.50"),
        ("0.123456789", "0.123456789"),
        ("0.1234567891", "0.12345679"),
        ("0.000000001", "0.000000001"),
        ("999999999.99", "999999999.99"),
        ("1000000000.00", "1000000000.00"),
    ],
)
def test_an_amount_has_one_spelling(given, spelt):
    assert f"{parse_money(given):f}" == format_money(parse_money(given)) == spelt


@pytest.mark.parametrize("given", ["1000000000.01", "-1.00", "\N{FULLWIDTH DIGIT ONE}.00"])
def test_what_only_looks_like_an_amount_is_refused(given):
    with pytest.raises(ValueError, match=r"at most|expected dollars"):
        parse_money(given)


@pytest.mark.parametrize(("rate", "spelt"), [("0.1234567891", "0.1234567891"), ("2.500", "2.50"), ("1E+2", "100.00")])
def test_a_rate_is_written_with_every_digit(rate, spelt):
    assert format_money(Decimal(rate)) == spelt
