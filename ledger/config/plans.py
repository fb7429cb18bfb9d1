"""A plan's size, counted from the checkboxes of a Markdown file."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

from ledger.budget.events import PlanCounts
from ledger.common.errors import InvalidInput
from ledger.common.text import with_plain_spaces
from ledger.system.files import read_text

LARGEST_PLAN = 1024 * 1024
_BOX = re.compile(r"(~~)?\[([ xX~/-]?)\](?:\s+|$)")  # `[~]`, `[/]` and `[-]` are not done
_FRONT_MATTER = re.compile(r"\A---\n\w[\w-]*:.*?\n---\n", re.DOTALL)


def count_plan(path: Path) -> PlanCounts:
    boxes = list(_boxes(with_plain_spaces(read_text(path, LARGEST_PLAN))))
    ticks = [ticked for is_criterion, ticked, _ in boxes if not is_criterion]
    if not ticks:
        # A plan of no tasks is all done and earns the grace, which the wrong file must not do.
        where = ' outside headings with "criteria" in them' if boxes else ""
        raise InvalidInput(f"{path} has no checkboxes such as `- [ ] task`{where}; for no tasks, give the numbers")
    criteria = sum(is_criterion and not struck for is_criterion, _, struck in boxes)
    return PlanCounts(tasks=len(ticks), criteria=criteria, done=sum(ticks))


def _boxes(text: str) -> Iterator[tuple[bool, bool, bool]]:
    """For each checkbox: is it under a criteria heading, is it ticked, is it struck through?"""
    tokens = MarkdownIt("commonmark").enable("strikethrough").parse(_FRONT_MATTER.sub("", text))
    headings: dict[str, str] = {}
    for (outer, opening), token in zip(pairwise([Token("", "", 0), *tokens]), tokens[1:], strict=False):
        if opening.type == "heading_open":
            # The document's title, such as "Add search criteria", says nothing of its sections.
            level = "title" if opening.tag == "h1" and not headings else opening.tag
            headings = {tag: text for tag, text in headings.items() if tag < opening.tag and tag != "title"}
            headings[level] = token.content.lower()
        elif outer.type == "list_item_open" and token.type == "inline" and (box := _BOX.match(token.content)):
            label = token.content[box.end() :].lstrip("*_")
            struck = bool(box[1]) or label.startswith(("~~", "<del>", "<s>")) or label.rstrip("*_.").endswith("~~")
            yield any("criteria" in text for text in headings.values()), box[2] in ("x", "X"), struck
