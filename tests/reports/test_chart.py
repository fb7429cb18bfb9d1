"""The run's chart, in a real browser."""

import pytest

from tests.reports.test_pages import browser, show  # noqa: F401


@pytest.mark.parametrize("settled", [False, True])
def test_an_expired_hold_is_marked_where_it_expired(ledger, clock, show, settled):  # noqa: F811
    run = ledger.start("r")
    hold = run.check(estimate_cost=2, hold=True).hold
    if settled:
        clock.wait(seconds=2 * (run.status().holds[0].expires - clock.now).total_seconds())
        run.spend(1, hold=hold)
    page = show("r")
    parts = ".rule line", ".expiry path", ".unknown-stretch"
    plot, mark, stretch = (page.locator(f".plot {part}").first.bounding_box() for part in parts)
    middle = mark["x"] + mark["width"] / 2
    assert (middle - plot["x"]) / plot["width"] == pytest.approx(0.49 if settled else 0.97, abs=0.02)
    assert stretch["x"] == pytest.approx(middle, abs=2)
    assert "Hold expired" in page.locator(".legend").inner_text()
