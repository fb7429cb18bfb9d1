"""The docs are run, so that they cannot drift from the product."""

import re
import subprocess

import pytest

from tests.support.commands import runtab, write
from tests.support.docs import block
from tests.support.needs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_generated_tables_are_fresh():
    checked = subprocess.run(["cog", "--check", "-P", "-I", ".", "-n", "utf-8", *PAGES], cwd=ROOT)
    assert checked.returncode == 0, "run scripts/docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in PAGES[0].read_text()] == []


def test_every_promise_names_a_test_that_exists():
    tests = {name for file in ROOT.glob("tests/*/test_*.py") for name in re.findall(r"def (\w+)", file.read_text())}
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/reference/promises.md").read_text()))
    assert named
    assert named - tests == set()


def test_every_variable_is_documented():
    source = "".join(file.read_text() for file in ROOT.glob("ledger/**/*.py"))
    read = set(re.findall(r"RUNTAB_[A-Z_]+", source)) - {"RUNTAB_GATEWAY_SECRET"}  # which only exec sets
    assert read == set(
        re.findall(r"^\| `(RUNTAB_\w+)", (ROOT / "docs/reference/settings.md").read_text(), re.MULTILINE)
    )


def test_the_example_of_parts():
    subprocess.run(["sh", "-ec", block("docs/reference/budget.md", "runtab ship")], check=True)
    assert runtab("status ship --json").json["limits"]["cost"] == "59.00"


def test_the_example_settings_prices_and_policy():
    write(".runtab/settings.yaml", block("docs/guide/budgets.md", "budget_max"))
    write(".runtab/settings.local.yaml", block("docs/reference/prices.md", "next-opus"))
    write(".runtab/policy.yaml", block("docs/reference/policy.md", "rule_id"))
    runtab("start r")
    assert runtab("spend r --model house-model --input-tokens 1000000 --json").json["cost"] == "3.00"
    runtab("check r --estimate-cost 5")
    assert runtab("check r --estimate-cost 5.01 --json", status=4).json["rules"] == ["COSTLY"]
    runtab("spend r --cost", str(float(runtab("status r --json").json["limits"]["cost"]) * 0.8))
    assert runtab("check r --json", status=4).json["rules"] == ["AG-BUD-002"]
