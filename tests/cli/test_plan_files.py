import pytest

from tests.support.commands import runtab, write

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
    assert "outside headings" in runtab("plan r --file", write("c.md", "# Criteria\n- [ ] a\n"), status=2).err
