"""A run in a few lines, for a person or a pull request. It needs no projections."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from ledger.common.text import columns, plain
from ledger.rules.budget.balances import Balances
from ledger.rules.budget.state import Tree
from ledger.views.advice import RESULTS, Situation, results, situation, state_and_outcome, tasks_done
from ledger.views.descriptions import amount_text, counted
from ledger.views.plan_notes import deleted_note
from ledger.views.tables import Commands, cell_text, json_value
from ledger.views.totals import Total
from projections.queries.spending import spent
from projections.reports.formats import markdown_cell


@dataclass(frozen=True)
class Brief:
    tree: Tree
    cost: Total
    situation: Situation

    def lines(self) -> list[str]:
        return [
            plain(self._title),
            *columns(((name, cell_text(cell, None)) for name, cell in self._rows()), indent="  "),
        ]

    def text(self) -> str:
        return "".join(f"{line}\n" for line in self.lines())

    def markdown(self) -> str:
        rows = [f"- **{name}:** {markdown_cell(cell, in_table=False)}\n" for name, cell in self._rows()]
        return f"### {markdown_cell(self._title, in_table=False)}\n\n" + "".join(rows)

    def json(self) -> str:
        tree = self.tree
        done, tasks = tasks_done(tree) or (None, None)
        answer = {
            "ok": True,
            "run": tree.name,
            "state": tree.phase,
            "outcome": tree.outcome,
            "tasks": tasks,
            "done": done,
            "checks": {name: {True: "pass", False: "fail", None: "pending"}[r] for name, r in results(tree).items()},
            "cost": self.cost,
            "limit": tree.limits.cost,
            "grace": bool(tree.grace),
            "waits": self.situation.waits,
            "situation": self._what_is_left,
            "to_go_on": self._steps,
        }
        return json.dumps(answer, default=json_value) + "\n"

    @property
    def _title(self) -> str:
        return f"{self.tree.name}: {state_and_outcome(self.tree.phase, self.tree.outcome)}"

    @property
    def _steps(self) -> Commands:
        return Commands([step.command for step in self.situation.steps])

    @property
    def _what_is_left(self) -> str:
        tree = self.tree
        done, tasks = tasks_done(tree) or (0, 0)
        left = f"The plan has {counted(tasks - done, 'open task')}." if done < tasks else None
        notes = [] if tree.phase == "closed" else [left, *(deleted_note(tree, part) for part in tree.plans)]
        return " ".join(filter(None, [self.situation.words, *notes]))

    def _rows(self) -> Iterator[tuple[str, str | Commands]]:
        tree, tasks = self.tree, tasks_done(self.tree)
        yield "Tasks", f"{tasks[0]:,} of {tasks[1]:,} done" if tasks else "no plan"
        named = {name: RESULTS[result] for name, result in results(tree).items()}
        if "tests" in named:
            yield "Tests", named.pop("tests")
        yield "Review", named.pop("review", "none")
        if named:
            yield "Checks", "; ".join(f"{name}: {said}" for name, said in named.items())
        limit = f" of {amount_text(tree.limits.cost)}" if tree.limits.cost else ", uncapped"
        short = tree.grace_for if tree.grace else ()
        yield "Cost", cell_text(self.cost, None) + limit + (", and the grace was used" if "cost" in short else "")
        if others := [name for name in short if name != "cost"]:
            yield "Grace", f"used, because the {' and the '.join(others)} ran out"
        yield "Waits", self._what_is_left or "nothing"
        if self.situation.steps:
            yield "To go on", self._steps


def brief(tree: Tree, balances: Balances | None, now: datetime) -> Brief:
    return Brief(tree, spent(tree, now), situation(tree, now, balances))


BRIEF_FORMATS = {"text": Brief.text, "markdown": Brief.markdown, "json": Brief.json}
