"""A report as text, Markdown, HTML, CSV or JSON. In each, what users wrote stays text."""

import csv
import io
import json
import re
from collections.abc import Callable, Sequence
from datetime import datetime, tzinfo
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING

from ledger.common.money import dollars, format_money
from ledger.common.text import columns, plain
from ledger.views.tables import Cell, Commands, Labels, Nested, State, cell_text, heading, json_value
from ledger.views.totals import Total
from projections.reports.document import Report

if TYPE_CHECKING:
    from jinja2 import BaseLoader, Environment


def as_text(report: Report) -> str:
    lines = [f"{report.title}, {report.scope}", ""]
    lines += columns([(heading(key), cell_text(cell, report.zone)) for key, cell in report.facts.items()], indent="  ")
    for shown in report.shown_tables():
        lines += ["", *shown.table.lines(report.zone)]
    return "".join(f"{plain(line)}\n" for line in lines)


def as_markdown(report: Report) -> str:
    def row_text(cells: Sequence[Cell]) -> str:
        return "| " + " | ".join(markdown_cell(cell, report.zone) for cell in cells) + " |"

    lines = [f"## {markdown_cell(report.title)}", "", markdown_cell(report.scope), ""]
    lines += [row_text([heading(key) for key in report.facts]), "|" + " --- |" * len(report.facts)]
    lines.append(row_text(list(report.facts.values())))
    for table, headings, numeric, rows, note in report.shown_tables():
        lines += ["", f"### {markdown_cell(table.title)}"]
        if rows:
            rule = "|" + "".join(" ---: |" if is_number else " --- |" for is_number in numeric)
            lines += ["", row_text(headings), rule, *map(row_text, rows)]
        lines += ["", note] if note else []
    return "\n".join(lines) + "\n"


def markdown_cell(cell: Cell, zone: tzinfo | None = None, *, in_table: bool = True) -> str:
    text = plain(cell_text(cell, zone))
    # On GitHub, only a code span keeps a mention, an issue number or a bare address from becoming a link.
    if text and (isinstance(cell, Commands) or re.search(r"@|#\d|://|www\.", text)):
        fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
        span = f"{fence} {text} {fence}"
        return span.replace("|", "\\|") if in_table else span
    if isinstance(cell, Total) and text.count("$") > 1:  # GitHub would set what is between them as a formula
        return text.replace("$", r"\$")
    return re.sub(r"[\\`*_\[\]<>|~&#$]", r"\\\g<0>", text) if isinstance(cell, str | Nested | Labels | State) else text


def as_html(report: Report) -> str:
    return _report_templates(report.zone).get_template("report.html").render(report=report)


def html_templates(zone: tzinfo | None, *more: "BaseLoader") -> "Environment":
    """The reports' templates, and `more` that build on them."""
    from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined  # slow, and only HTML needs it

    templates = Environment(
        loader=ChoiceLoader([*more, PackageLoader("projections.reports")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {
        "text": lambda cell: plain(cell_text(cell, zone)),
        "kind": lambda cell: type(cell).__name__.lower(),
        "heading": heading,
    }
    return templates


_report_templates = cache(html_templates)


def as_csv(report: Report) -> str:
    output = io.StringIO()
    writer = csv.writer(output)
    table = report.breakdown
    has_costs = "cost" in table.columns
    made = {"as_of": report.as_of} if report.as_of else {}
    writer.writerow(map(_csv_cell, [*table.columns, *(["known", "at_least", "at_most"] if has_costs else []), *made]))
    for row in table.rows:
        cost = next((cell for cell in row if isinstance(cell, Total)), None)
        ends: list[Cell] = [cost.known, cost.at_least, cost.at_most] if cost else []
        writer.writerow(map(_csv_cell, [*row, *ends, *made.values()]))
    return output.getvalue()


def _csv_cell(cell: Cell) -> object:
    if isinstance(cell, Total):
        at_least, at_most = cell.at_least, cell.at_most
        return format_money(at_least) if at_most == at_least else dollars(at_least, at_most, exact=True)
    if isinstance(cell, Decimal):
        return format_money(cell)
    if isinstance(cell, bool):
        return json.dumps(cell)
    if isinstance(cell, datetime):
        return json_value(cell)
    if isinstance(cell, str):  # a spreadsheet would run what begins like a formula
        return f"'{plain(cell)}" if cell.startswith(("=", "+", "-", "@")) else plain(cell)
    return cell


def as_json(report: Report) -> str:
    tables = {table.key: table.records() for table in report.tables}
    summary = {**report.facts, **report.json_facts}
    return json.dumps({"ok": True, "title": report.title, "summary": summary, **tables}, default=json_value) + "\n"


FORMATS: dict[str, Callable[[Report], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "html": as_html,
    "csv": as_csv,
    "json": as_json,
}
