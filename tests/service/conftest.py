"""A real browser at the size of a phone."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import QUIET
from tests.support.needs import program

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def visit(browser, service):
    """Signs in. At the end, nothing may have come from elsewhere, broken the policy or thrown."""
    faults = []
    with browser.new_context(viewport={"width": 390, "height": 844}, base_url=service.url) as context:
        page = context.new_page()
        page.on("request", lambda request: request.url.startswith(service.url) or faults.append(request.url))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))

        def sign_in(path="/", secret=None):
            context.clear_cookies()
            page.goto(path)
            page.get_by_label("Token").fill(secret or service.token("ada", "approver"))
            page.get_by_role("button", name="Sign in").click()
            page.wait_for_selector("#live")
            return page

        yield sign_in
    assert faults == []
