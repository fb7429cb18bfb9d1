import json

import pytest

from tests.support.commands import runtab, write
from tests.support.needs import shared
from tests.support.service import served

PLAN = """\
---
title: a plan
---
# Export by search criteria
## Tasks

- [x] dash
* [X] star
+ [ ] plus
  - [x] nested
1. [~] numbered, and under way
2) [x] **bold**
- [link](https://example.com), which is no box
- plain

```markdown
- [ ] in a fence
```

    - [ ] in an indented block

<!--
- [ ] commented out
-->

Acceptance Criteria
-------------------
- [ ] active
- [x] met
- [ ] ~~dropped~~
- ~~[ ] dropped too~~

### Errors
- [ ] under a subheading

## Afterwards
> - [ ] quoted
"""


@pytest.mark.parametrize(
    "text", [PLAN, "\ufeff" + PLAN.replace("\n", "\r\n"), PLAN.replace(" ", "\xa0")], ids=["clean", "windows", "pasted"]
)
def test_tasks_and_criteria_are_counted_from_markdown(text):
    runtab("start r")
    write("plan.md", text)
    assert "planned 7 tasks and 3 criteria" in runtab("plan r --file plan.md").out
    assert "finished 4 of 7 tasks" in runtab("progress r --file plan.md").out


def test_a_file_with_no_checkboxes_is_not_a_finished_plan():
    runtab("start r")
    assert "has no checkboxes" in runtab("plan r --file", write("README.md", "# Hello\n- a\n"), status=2).err
    assert "give it as --criteria-file" in runtab("plan r --file", write("c.md", "# Criteria\n- [ ] a\n"), status=2).err


def counts(answer):
    return answer["tasks"], answer["done"], answer["criteria"]


def read(file, *options, run="r"):
    runtab("start", run)
    planned = runtab("plan --json", run, "--file", file, *options).json
    progress = runtab("progress --json", run, "--file", file).json
    return counts(progress), " ".join(planned["notes"])


def test_every_real_plan_gives_its_right_value():
    folder = shared("cases/plans")
    right = {
        "criteria-in-a-title.md": (5, 2, 0),
        "optional-tasks.md": (3, 3, 0),
        "numbered-criteria.md": (1, 0, 3),
        "tasks-as-headings.md": (2, 0, 0),
        "nested-fences.md": (3, 0, 0),
        "prd.json": (2, 1, 3),
        "tasks.json": (2, 1, 0),
    }
    assert {name: read(folder / name, run=name)[0] for name in right} == right
    assert read(write("t.md", "- [ ] a"), "--criteria-file", folder / "spec.md")[0] == (1, 0, 3)
    assert {file.name for file in folder.iterdir()} == {*right, "spec.md"}


A_TASK = "- [ ] a\n\n"
MARKDOWN = {
    "criteria in a phase's name": ("## Phase 2: Sort by criteria\n- [x] a\n- [ ] b", (2, 1, 0), ""),
    "criteria in a task's name": ("## Task 1: Acceptance criteria\n- write them", (1, 0, 0), "line 1"),
    "a numbered task among criteria": ("## Success criteria\n- [ ] fast\n- [ ] T009 Measure", (1, 0, 1), ""),
    "tasks under criteria": ("# Acceptance criteria\n1. a\n   - detail\n2. ~~b~~\n## Tasks\n- [x] c", (1, 1, 1), ""),
    "a decorated title": (A_TASK + "## ✅ 4. Success Criteria *(mandatory)*\n- a\n- b", (1, 0, 2), ""),
    "a label ends with its list": ("**Acceptance criteria**\n- [ ] a\n\nThen:\n- [ ] b", (1, 0, 1), ""),
    "a label in a task": ("- [ ] a\n  - Acceptance criteria:\n    - b\n    - c\n- [x] d", (2, 1, 2), ""),
    "scenarios": ("### Story 1.1: A\n**Acceptance Criteria:**\n\n**Given** a\n\n**Given** b", (1, 0, 2), "line 1"),
    "criteria as headings": (A_TASK + "## Acceptance Criteria\n### AC1: a\n- x\n- y\n### AC2: b", (1, 0, 2), ""),
    "a story of criteria": ("### US-001: A\n**Story:** s\n**Acceptance Criteria:**\n- [x] a\n- [x] b", (1, 1, 2), ""),
    "optional, too soon": ("- [x] 1\n- [ ] 2\n- [ ]* 3", (3, 1, 0), 'not hold back "all done": line 3'),
    "optional, inherited": ("- [x] 1\n- [ ]\\* 2\n  - [ ] 2.1", (3, 3, 0), "others are done: lines 2, 3"),
    "only optional": ("- [ ]* 1\n- [x]* 2", (2, 1, 0), ""),
    "bold is not optional": ("- [x] a\n- [ ]**b**\n- [ ] *c*", (3, 1, 0), ""),
    "coloured": ("- [x] a\n\x1b[31m- [ ] b\x1b[0m", (2, 1, 0), ""),
    "odd boxes": ("- [>] a\n- [ x] b\n- [✓] c\n- [ ]d\n- [1] a source\n- [x](link)", (4, 2, 0), ""),
    "headings and steps": ("### Task 1: A\n- [x] Step 1\n- [x] Step 2\n### Task 2: B", (3, 2, 0), "line 4"),
    "done headings": ("## Task 1: A ✅\n## [x] Task 2\n## Task 3 (done)\n## Task 4: Mark done", (4, 3, 0), "line 4"),
    "a checklist of headings": ("- [x] Task 1\n- [x] Task 2\n## Task 1: A\n## Task 2: B", (2, 2, 0), ""),
    "nested fences": (A_TASK + "```md\n```sh\nx\n```\n```\n- [x] b\n```sh\ny\n```", (2, 1, 0), ""),
    "an unclosed fence": (A_TASK + "```\n- [ ] b\n### Task 3: c", (1, 0, 0), "task: lines 4, 5."),
    "no list": ("---\na: b\n---\n- [x] a\n\n[ ] b\n\n-[ ] c\n\n☐ d\n\n| [ ] | e |", (1, 1, 0), "lines 6, 8, 10, 12."),
    "no box": ("## Tasks\n- [x] a\n  - detail\n- b\n- group\n  - [x] c", (2, 2, 0), "task: line 4."),
    "many left out": (A_TASK + "```\n" + "- [ ] b\n" * 500, (1, 0, 0), "23 and 480 more"),
}


@pytest.mark.parametrize(("text", "right", "note"), MARKDOWN.values(), ids=MARKDOWN)
def test_what_looks_like_a_task_is_counted_or_named(text, right, note):
    got, notes = read(write("plan.md", text))
    assert got == right
    assert note in notes if note else not notes


DONE, OPEN = {"status": "done"}, {"status": "review"}


@pytest.mark.parametrize(
    ("plan", "right", "note"),
    [
        ({"userStories": [{"passes": True, "acceptanceCriteria": ["a", "b"]}, {}]}, (2, 1, 2), ""),
        ([{"passes": False}, {"passes": True}], (2, 1, 0), ""),
        ({"meta": {}, "tasks": [DONE, OPEN | {"subtasks": [DONE, OPEN]}]}, (4, 2, 0), ""),
        ({"tasks": [DONE, {"id": 7, "status": "cancelled", "subtasks": [OPEN]}]}, (3, 3, 0), "tasks 7, 7.1"),
        ({"ui": {"tasks": [OPEN]}, "master": {"tasks": [DONE]}}, (1, 1, 0), "not the tag 'ui'"),
    ],
)
def test_json_plans(plan, right, note):
    got, notes = read(write("plan.json", "\ufeff" + json.dumps(plan)))
    assert got == right
    assert note in notes if note else not notes


def test_taskmasters_current_tag_is_the_plan():
    write(".taskmaster/tasks/tasks.json", json.dumps({"master": {"tasks": [DONE]}, "ui": {"tasks": [OPEN, OPEN]}}))
    write(".taskmaster/state.json", '{"currentTag": "ui"}')
    assert read(".taskmaster")[0] == (2, 0, 0)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("{", "cannot read"),
        ("[" * 100_000, "cannot read"),
        ('{"name": "x"}', "is no plan"),
        ('{"tasks": []}', "has no tasks"),
        ('{"userStories": [{"passes": "false"}]}', "passes"),
        ('{"a": {"tasks": []}, "b": {"tasks": []}}', "current tag"),
    ],
    ids=range(6),
)
def test_json_that_is_no_plan_is_refused(text, error):
    runtab("start r")
    assert error in runtab("plan r --file", write("p.json", text), status=2).err


@pytest.fixture
def spec():
    write("login/plan.md", "- [ ] a gate of the design")
    write("login/tasks.md", "- [x] 1. a\n- [ ]* 2. b")
    requirement = "### Requirement\n#### Acceptance Criteria\n1. WHEN a THEN b\n2. IF c THEN d\n"
    return write("login/requirements.md", requirement * 2).parent


def test_criteria_come_from_the_folder_another_file_or_a_number(spec, ledger):
    assert read(spec)[0] == (2, 2, 4)
    assert read(spec, "--criteria", 0, run="none")[0] == (2, 2, 0)
    assert read(spec / "tasks.md", "--criteria", 7, run="number")[0] == (2, 2, 7)
    assert ledger.start("api").plan(file=spec / "tasks.md", criteria_file=spec / "requirements.md").criteria == 4
    runtab("replay")
    assert "has no criteria" in runtab("plan r --file login --criteria-file login/plan.md", status=2).err
    assert "goes with file" in runtab("plan r --tasks 1 --criteria-file login", status=2).err
    assert "has none of tasks.md" in runtab("plan r --file .", status=2).err


@pytest.mark.parametrize(("text", "status"), [("- [x] a\n- [ ]* b", 0), ("- [x] a\n## By criteria\n- [ ] b", 3)])
def test_only_a_finished_plan_earns_the_grace(text, status):
    read(write("plan.md", text))
    runtab("spend r --cost 15")
    runtab("check r --stage verify", status=status)


def test_the_client_reads_the_files_for_the_service(spec, tmp_path, monkeypatch):
    (elsewhere := tmp_path / "server").mkdir()
    with served(str(elsewhere / "ledger.db"), cwd=elsewhere) as service:
        monkeypatch.setenv("RUNTAB_TOKEN", service.token("ci", "admin"))
        monkeypatch.setenv("RUNTAB_STORE", service.url)
        got, notes = read(spec)
        assert got == (2, 2, 4) and "Optional tasks" in notes
        assert read(spec / "tasks.md", "--criteria-file", spec, run="two")[0] == (2, 2, 4)
        assert "budget_max" in runtab("plan two --json --tasks 200").json["notes"][0]
        runtab("replay")


@pytest.mark.parametrize(
    ("settings", "start", "tasks", "warned"),
    [
        ("", "", 93, False),
        ("", "", 94, True),
        ("", "--cost 20", 94, False),
        ("budget_max: {cost: 100}", "", 94, False),
        ("budget_max: {cost: 100}", "", 200, True),  # of its minutes and invocations
    ],
)
def test_a_plan_past_ten_times_a_floor_says_so(settings, start, tasks, warned):
    write(".runtab/settings.yaml", settings)
    runtab(f"start r {start}")
    for _ in ("first", "retried"):
        notes = runtab("plan r --json --key k --tasks", tasks).json["notes"]
        assert sum("budget_max" in note for note in notes) == warned
