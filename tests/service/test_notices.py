"""Where the hit of a rule with `notify` is shown."""

from playwright.sync_api import expect

from ledger import Ledger
from tests.support.commands import runtab, write

RULE = """rules:
- {rule_id: DEPLOY, message: a <b>deploy</b>, verdict: BLOCK, mode: %s, notify: true,
   when: {field: context.tool, equals: deploy}}"""


def test_the_morning_report_has_one_row_for_it(ledger, project):
    run = ledger.start("night", policy=write(project / "rule.yaml", RULE % "shadow"))
    run.check(tool="deploy")
    run.check(tool="deploy")
    rows = runtab("report --since 2026-12-01 --json").json["notices"]
    assert [(row["run"], row["rule"], row["mode"]) for row in rows] == [("night", "DEPLOY", "shadow")]


def test_the_first_page_shows_it_until_the_run_is_closed(service, visit, project):
    with Ledger(service.store) as ledger:
        run = ledger.start("night", policy=write(project / "rule.yaml", RULE % "shadow"))
        run.check(tool="deploy")
        page = visit()
        for path in "/run?name=night", "/":  # its alert links to the first of these
            page.goto(path)
            expect(page.locator("[data-id=notices]")).to_contain_text("A <b>deploy</b> (tool is deploy)")
        run.close()
    page.reload()
    expect(page.get_by_text("All clear")).to_be_visible()
