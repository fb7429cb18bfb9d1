"""The HTML pages, in a real browser."""

from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.support.browser import QUIET
from tests.support.commands import runtab
from tests.support.histories import every_event_type, fleet, long_run
from tests.support.needs import program

SAMPLES = {
    "run": lambda ledger, clock: [every_event_type(ledger, clock).name],
    "long run": lambda ledger, clock: [long_run(ledger, clock, 1500).name],
    "fleet": lambda ledger, clock: fleet(ledger, clock, 30) or [],
}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def show(browser):
    with browser.new_page() as page:
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))

        def report(*words):
            runtab("report --output page.html --", *words)
            page.goto(Path("page.html").absolute().as_uri())
            assert (requests, complaints) == ([page.url], [])
            return page

        yield report


def test_the_run_page_draws_the_story(ledger, clock, show):
    page = show(every_event_type(ledger, clock).name)
    assert page.locator(".facts dd").first.inner_text().strip() == "unknown (at least $35.25)"
    assert [page.locator(f".plot .{mark}").count() for mark in ("stop", "unknown-stretch", "grace-band")] == [2, 2, 1]

    def height(label):
        return page.locator(".rule", has_text=label).first.locator("line").bounding_box()["y"]

    def dollars(y):
        return 40 * (height("$0") - y) / (height("$0") - height("$40"))

    band, stop = (page.locator(f".plot .{mark}").last.bounding_box() for mark in ("grace-band", "stop"))
    drawn = [band["y"], band["y"] + band["height"], stop["y"] + stop["height"] / 2]
    assert [dollars(y) for y in drawn] == pytest.approx([42, 35, 35.25], abs=0.5)
    raise_row = page.locator("#raises tr", has_text="reviewed; let it land").first.inner_text()
    assert all(text in raise_row for text in ("$35.00", "$45.00", "ada"))
    assert {"runs", "by_unit", "by_model", "timeline"} <= set(
        page.eval_on_selector_all("section", "s => s.map(x => x.id)")
    )


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_page_fits_a_phone_follows_the_colour_scheme_and_prints_light(ledger, clock, show, sample):
    page = show(*SAMPLES[sample](ledger, clock))

    def text_is_dark(**media):
        page.emulate_media(**media)
        return int(page.evaluate(r"getComputedStyle(document.body).color.match(/\d+/)[0]")) < 128

    for width in (360, 700, 768, 1000, 1200):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert text_is_dark(color_scheme="light") and not text_is_dark(color_scheme="dark") and text_is_dark(media="print")


def test_what_users_wrote_stays_text(ledger, show):
    name = '"><script>document.title = "owned"</script><img src=x>' + "w" * 140
    run = ledger.start(name, cost=1, spec=name)
    run.spend(2, unit=name, model=name)
    run.raise_limits(cost=2, reason=name, by=name)
    run.check(tool=name)
    page = show(name)
    assert (page.locator("h1").inner_text(), page.locator("script, img").count()) == (name, 0)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_folder_links_each_run_to_a_page_of_its_own(ledger, browser):
    names = ["../up", "index", "A b", "a/b", "夜", "javascript:x#?" + "w" * 150]
    for name in names:
        ledger.start(name).spend(1)
    runtab("report --output out/morning/")
    assert len(list(Path("out/morning").iterdir())) == len(list(Path().rglob("*.html"))) == len(names) + 1
    with browser.new_page() as page:
        page.goto(Path("out/morning/index.html").absolute().as_uri())
        for name in names:
            page.locator("#top_spenders").get_by_role("link", name=name, exact=True).click()
            assert page.locator("h1").inner_text() == name
            page.get_by_role("link", name="All runs").click()


def test_six_waiting_runs_are_on_a_phones_first_screen_and_nothing_scrolls_sideways(ledger, show):
    for n in range(6):
        run = ledger.start(f"payments-service-spec-number-{n}", cost=10, label={"team": "core"})
        run.spend(11)
        run.check()
    page = show()
    for width in (1200, 1000, 768, 390):
        page.set_viewport_size({"width": width, "height": 844})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    last = page.locator("#waiting tbody tr").nth(5).bounding_box()
    assert last["y"] + last["height"] <= 844


def test_a_commits_hash_in_a_label_keeps_the_morning_report_on_the_screen(ledger, clock, show):
    for name in "waiting", "silent":
        ledger.start(name, cost=1, label={"team": "core", "commit": "0123456789abcdef" * 4}).spend(2)
    ledger.run("waiting").check()
    clock.wait(hours=1)
    page = show()
    for width in (1200, 1000, 768, 360):
        page.set_viewport_size({"width": width, "height": 844})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
