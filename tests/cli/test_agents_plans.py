"""Plans as agents write them: Claude Code's plan mode, GSD and Codex's ExecPlans."""

import pytest

from ledger.config.plans.counting import look_at_plan
from tests.support.commands import write
from tests.support.needs import shared

STEPS = "# Export\n## Changes\n### {}1. Add the type\nText.\n### {}2. Add the route\n## Verification\n1. Run it\n"
LIST = "# Plan: export\n## Steps\n1. {}Add the type\n   - in a.py\n2. {}Add the route\n"
GSD = """<tasks>
<task type="auto"{}>
  <name>Task 1: Add the route</name>
  <done>It answers</done>
</task>

<task type="checkpoint:human-verify"{}>
</task>
</tasks>
<verification>
- [ ] The tests pass
</verification>
<success_criteria>
- It answers 200
  - with a body
- A bad token gets 401
</success_criteria>
"""


def counts(text):
    seen = look_at_plan(write("plan.md", text))
    return seen.tasks, seen.done, seen.criteria


@pytest.mark.parametrize(
    ("form", "tick", "criteria"), [(STEPS, "[x] ", 1), (LIST, "[x] ", 0), (GSD, ' status="done"', 2)]
)
def test_each_form_can_be_ticked_and_says_how(form, tick, criteria):
    assert counts(form.format("", "")) == (2, 0, criteria)
    assert tick.strip() in " ".join(look_at_plan(write("plan.md", form.format("", ""))).notes)
    assert counts(form.format(tick, "")) == counts(form.format("", tick)) == (2, 1, criteria)
    assert counts(form.format(tick, tick)) == (2, 2, criteria)


@pytest.mark.parametrize(
    ("text", "right"),
    [
        ("## Progress\n- [x] a\n- [ ] b\n## Validation and Acceptance\n- c\n- d\n", (2, 1, 2)),
        ("## Progress\n- [x] a\n## Plan of Work\n### Milestone 1\n### Milestone 2\n", (1, 1, 0)),
        ("## Step 1: a ✅\n## Step 2: b\n## Verification\n- [x] c\n", (3, 2, 0)),
        ("## Before\n- [x] agreed\n## Implementation\n### 1. a\n### 2. b\n", (3, 1, 0)),
        ("## Changes\n### 1. a\n- [x] one\n### 2. b\n", (2, 1, 0)),
        ("## Approach\n### Phase 1: a\n#### Step 1\n#### Step 2\n### Phase 2: b\n", (3, 0, 0)),
        ("### Task 1: a\n#### Step 1\n#### Step 2\n", (1, 0, 0)),
        ("- [ ] a\n## Acceptance criteria\n- b\n## Verification\n- c\n- d\n", (1, 0, 1)),
        (GSD.format("", "").replace("<name>", "<name>[x] ") + "\n- [ ] Tell the team\n", (3, 1, 2)),
        (f"- [ ] Parse this:\n\n```xml\n{GSD.format('', '')}```\n", (1, 0, 0)),
        ("# Plan\n## 1. Context\n## 2. Risks\n", (0, 0, 0)),
        ("# Log\n## Changes\n### 1.2.0\n### 1.1.0 ✅\n", (0, 0, 0)),
        ("# Install\n## Steps\n1. Download it\n2. Run it\n", (0, 0, 0)),
    ],
)
def test_steps_count_only_where_they_are_the_work(text, right):
    assert counts(text) == right


def test_every_real_plan_gives_its_right_value():
    right = {"plan-mode.md": (2, 0, 1), "gsd.md": (2, 0, 2), "execplan.md": (2, 1, 2)}
    assert {file.name: counts(file.read_text()) for file in shared("cases/agent-plans").iterdir()} == right


def test_acceptance_in_prose_gets_a_note():
    seen = look_at_plan(write("plan.md", "- [ ] a\n## Validation and Acceptance\nIt answers 200.\n"))
    assert seen.notes == ("No criteria were counted under line 2: write them as a list.",)
