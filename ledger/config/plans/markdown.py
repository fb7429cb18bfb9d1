"""Plans in Markdown, as spec-kit, Kiro, BMAD, superpowers, agents and people write them."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode as Node

from ledger.common.text import with_plain_spaces
from ledger.config.plans import forms
from ledger.config.plans.found import Found, Task, naming
from ledger.config.plans.tags import take_tagged

_FRONT_MATTER = re.compile(r"\A---\n\w[\w-]*:.*?\n---\n", re.DOTALL)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # in a plan saved from a terminal
_FENCE = re.compile(r"\s*(`{3,}|~{3,})([^`]*)")

# What a list holds. Under "detail" it spells out a criterion that is already counted.
Holds = Literal["tasks", "criteria", "detail", None]
# What a heading is in an agent's plan: "Changes", "1. Add the route" or "Verification".
Kind = Literal["work", "step", "checks", None]


@dataclass
class _Section:
    level: int
    line: int
    title: str
    holds: Holds
    has_tasks: bool = False
    ticks: list[bool] = field(default_factory=list)  # of its criteria
    kind: Kind = None
    has_steps: bool = False
    boxes: int = 0  # the tasks in its own lists
    items: list[Task] = field(default_factory=list)  # those without a box: numbered steps, or checks


def read_markdown(text: str) -> Found:
    lines = with_plain_spaces(_COLOUR.sub("", text)).replace("\r", "\n").split("\n")
    body = _FRONT_MATTER.sub(lambda matter: "\n" * matter[0].count("\n"), "\n".join(_without_inner_fences(lines)))
    parser = MarkdownIt("commonmark", {"maxNesting": 60}).disable("inline")
    reader = _Reader()
    if "<tasks>" in body:
        kept = body.split("\n")
        fences = (token.map for token in parser.parse(body) if token.type == "fence" and token.map)
        reader.found = take_tagged(kept, {number for span in fences for number in range(*span)})
        reader.read = {number for number, line in enumerate(kept, 1) if not line and lines[number - 1]}
        body = "\n".join(kept)
    reader.blocks(Node(parser.parse(body)), None)
    reader.count_headings()
    reader.count_checks()
    alike = {number for number, line in enumerate(lines, 1) if forms.looks_like_a_task(line)}
    if left_out := sorted((alike | reader.without_box) - reader.read):
        reader.found.notes.append(
            f"Not counted, though it looks like a task: {naming('line', left_out)}. "
            "A task starts with `- [ ]`, outside code blocks and comments."
        )
    return reader.found


def _without_inner_fences(lines: list[str]) -> list[str]:
    """Agents nest fences of one length. Markdown would end the outer block early, and take the tasks after for code."""
    kept, depth, outer = list(lines), 0, ""
    inner: list[int] = []
    for number, line in enumerate(lines):
        if not (fence := _FENCE.fullmatch(line)) or (depth and not fence[1].startswith(outer)):
            continue
        if not depth:
            outer, depth, inner = fence[1], 1, []
            continue
        depth += 1 if fence[2].strip() else -1
        if depth:
            inner.append(number)
        else:
            for each in inner:
                kept[each] = ""
    return kept


class _Reader:
    def __init__(self) -> None:
        self.found = Found("line")
        self.read: set[int] = set()  # the lines that are accounted for
        self.without_box: set[int] = set()
        self._ids: set[str | None] = set()
        self._within: list[_Section] = []
        self._sections: list[_Section] = []

    def blocks(self, parent: Node, holds: Holds, optional: bool = False) -> None:
        labelled = False
        for node in parent.children:
            here: Holds = "criteria" if labelled else holds
            if node.type == "heading":
                holds, labelled = self._heading(node), False
            elif node.type == "paragraph":
                text = _text(node)
                counts = here == "criteria" and (forms.has_criterion_id(text) or forms.is_scenario(text))
                if counts and parent.type != "list_item":
                    self.found.criteria += not forms.is_struck(text)
                    continue
                labelled = not forms.box_of(text) and forms.is_criteria_label(text.rsplit("\n", 1)[-1])
            elif node.type.endswith("_list"):
                for item in node.children:
                    self._item(item, here, optional)
                labelled = False
            elif node.type == "blockquote":
                self.blocks(node, here, optional)

    def _heading(self, node: Node) -> Holds:
        level, title = int(node.tag[1]), _text(node)
        self._within = [section for section in self._within if section.level < level]
        holds = self._within[-1].holds if self._within else None
        if holds == "criteria" and forms.has_criterion_id(title):
            self.found.criteria += not forms.is_struck(title)
            holds = "detail"
        elif forms.is_criteria_title(title) and not forms.task_id(title):
            holds = "criteria"
        elif forms.is_tasks_title(title):
            holds = "tasks"
        elif holds == "tasks" or forms.is_named_as_work(title):
            holds = None
        section = _Section(level, _line(node), title, holds, kind=self._kind(level, title, holds))
        for outer in self._within:
            outer.has_steps |= section.kind == "step"
        self._within.append(section)
        self._sections.append(section)
        return holds

    def _kind(self, level: int, title: str, holds: Holds) -> Kind:
        above = self._within[-1].kind if self._within else None
        if holds in ("criteria", "detail") or any(forms.task_id(section.title) for section in self._within):
            return None
        if above == "checks" or forms.is_checks_title(title):
            return "checks"
        if forms.is_step(title, under_work=above == "work"):
            return "step"
        return "work" if level > 1 and forms.is_work_title(title) else None

    def _item(self, item: Node, holds: Holds, optional: bool) -> None:
        first = item.children[0] if item.children else item
        text, line, before = _text(first), _line(first), len(self.read)
        box = forms.box_of(text)
        optional = optional or bool(box and box.optional)
        of_criteria = holds in ("criteria", "detail")
        if box and (not of_criteria or forms.is_named_as_work(box.label)):
            self._task(line, box.label, box.ticked, optional)
            self._ids.add(forms.task_id(box.label))
            self.blocks(item, None, optional)
            return
        self.blocks(item, "detail" if of_criteria else None, optional)
        is_group = len(self.read) > before or forms.is_criteria_label(text)
        if box:
            self.read.add(line)
            if not forms.is_struck(box.label):
                self.found.criteria += 1
                for section in self._within:
                    section.ticks.append(box.ticked)
        elif text and not is_group:
            self.found.criteria += holds == "criteria" and not forms.is_struck(text)
            if holds == "tasks":
                self.without_box.add(line)
            under = self._within[-1] if self._within and item.level == 1 else None
            if under and (under.kind == "checks" or (under.kind == "work" and item.markup in ".)")):
                under.items.append(Task(str(line), text, forms.is_marked_done(text.partition("\n")[0])))

    def _task(self, line: int, title: str, done: bool, optional: bool = False) -> None:
        self.found.tasks.append(Task(str(line), title, done, optional))
        self.read.add(line)
        for section in self._within:
            section.has_tasks = True
        if self._within:
            self._within[-1].boxes += 1

    def count_headings(self) -> None:
        """A heading such as "Task 2" is a task itself, unless checkboxes stand for it."""
        unmarked, with_steps = [], self._steps_are_the_tasks()
        for section in self._sections:
            name, box = forms.task_id(section.title), forms.box_of(section.title)
            if with_steps and section.kind == "work":
                self._count_numbered(section)
            if not (name or box or (with_steps and section.kind == "step" and not section.has_steps)):
                continue
            self.read.add(section.line)
            if section.has_tasks or (name and name in self._ids):
                continue
            done = forms.is_marked_done(section.title) or (bool(section.ticks) and all(section.ticks))
            self.found.tasks.append(Task(str(section.line), box.label if box else section.title, done))
            if not (done or box or section.ticks):
                unmarked.append(section.line)
        if unmarked:
            places = naming("line", unmarked)
            self.found.notes.append(f"A task that is only a heading is open until `[x]` is put in it: {places}.")

    def _steps_are_the_tasks(self) -> bool:
        """Beside a plan's own tasks, or a checklist that tracks them, steps only say how."""
        sections = self._sections
        if any(forms.task_id(each.title) for each in sections):
            return False
        if any(each.has_tasks and not each.kind and forms.is_progress_title(each.title) for each in sections):
            return False
        steps = sum(each.kind == "step" or (each.kind == "work" and len(each.items)) for each in sections)
        return len(self.found.tasks) - sum(each.boxes for each in sections if each.kind) < steps

    def _count_numbered(self, section: _Section) -> None:
        """Instructions have numbered lists too, so the document must look like a plan."""
        if section.has_steps or not section.items or not self._is_a_plan:
            return
        self.found.tasks += section.items
        self.read.update(int(item.place) for item in section.items)
        if left := [item.place for item in section.items if not item.done]:
            self.found.notes.append(f"A numbered step is open until `[x]` follows its number: {naming('line', left)}.")

    @cached_property
    def _is_a_plan(self) -> bool:
        return forms.names_a_plan(self._sections[0].title) or any(each.kind == "checks" for each in self._sections)

    def count_checks(self) -> None:
        """They stand for the criteria of a plan that has none."""
        sections = [section for section in self._sections if section.kind == "checks"]
        if self.found.criteria or not sections or not self.found.tasks:
            return
        self.found.criteria = sum(not forms.is_struck(item.title) for each in sections for item in each.items)
        if not (self.found.criteria or any(section.has_tasks for section in sections)):
            self.found.notes.append(f"No criteria were counted under line {sections[0].line}: write them as a list.")


def _text(node: Node) -> str:
    return node.children[0].content if node.type in ("paragraph", "heading") else ""


def _line(node: Node) -> int:
    return node.map[0] + 1 if node.map else 0
