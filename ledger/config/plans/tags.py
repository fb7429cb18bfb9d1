"""GSD's plans: Markdown with tasks and criteria in tags, such as `<task><name>…</name></task>`."""

import re
from collections.abc import Iterator

from ledger.config.plans import forms
from ledger.config.plans.found import Found, Task, naming

_OPENS = re.compile(r"[ \t]*<(tasks|success_criteria|verification)>")
_TASK = re.compile(r"<task(?:\s[^<>]*)?>")
_NAME = re.compile(r"<(?:name|n)>([^<]*)")
_DONE = re.compile(r"""\sstatus=["'](?:done|completed?)["']""")
_ITEM = re.compile(r"^(?:[-*+]|\d+[.)]) +(\S.*)", re.MULTILINE)


def take_tagged(lines: list[str], code: set[int]) -> Found:
    """Blanks the lines that it has read. `code` are the indexes of those in code blocks."""
    found, criteria = Found("line"), {"success_criteria": 0, "verification": 0}
    blocks = list(_blocks(lines, code))
    for tag, span in blocks if any(tag == "tasks" for tag, _ in blocks) else ():
        text = "\n".join("" if number in code else lines[number] for number in span)
        if tag == "tasks":
            found.tasks += _tasks(text, span.start + 1)
        else:
            items = _ITEM.findall(re.sub(rf"(?m)^[ \t]{{0,{_indent(text)}}}|<{tag}>", "", text))
            criteria[tag] += sum(not forms.is_struck(item) for item in items)
        if found.tasks or tag != "tasks":
            lines[span.start : span.stop] = [""] * len(span)
    found.criteria = criteria["success_criteria"] or criteria["verification"]
    if left := [task.place for task in found.tasks if not task.done]:
        found.notes.append(f'A <task> is open until its tag has `status="done"`: {naming("line", left)}.')
    return found


def _blocks(lines: list[str], code: set[int]) -> Iterator[tuple[str, range]]:
    tag, start = None, 0
    for number, line in enumerate(lines):
        if number in code:
            continue
        if not tag and (opens := _OPENS.match(line)):
            tag, start = opens[1], number
        if tag and (f"</{tag}>" in line or number == len(lines) - 1):
            yield tag, range(start, number + 1)
            tag = None


def _tasks(text: str, line: int) -> Iterator[Task]:
    tags, before = list(_TASK.finditer(text)), 0
    for number, tag in enumerate(tags, 1):
        name = _NAME.search(text, tag.end(), tags[number].start() if number < len(tags) else len(text))
        title = " ".join(name[1].split()) if name else f"Task {number}"  # a checkpoint has no name
        line, before = line + text.count("\n", before, tag.start()), tag.start()
        yield Task(str(line), title, bool(_DONE.search(tag[0])) or forms.is_marked_done(title))


def _indent(text: str) -> int:
    """That of the outermost items."""
    return min(map(len, re.findall(r"(?m)^([ \t]*)(?:[-*+]|\d+[.)]) ", text)), default=0)
