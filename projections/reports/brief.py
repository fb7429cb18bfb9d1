"""A run in a few lines, for a person or a pull request. It needs no projections."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from ledger.common.text import columns, plain
from ledger.views.advice import RESULTS, state_and_outcome
from ledger.views.descriptions import amount_text, counted
from ledger.views.summary import Summary
from ledger.views.tables import Commands, cell_text, json_value
from ledger.views.totals import Total, Unknown
from projections.reports.formats import markdown_cell


@dataclass(frozen=True)
class Brief:
    tree: Summary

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
        done, tasks = tree.tasks_done or (None, None)
        answer = {
            "ok": True,
            "run": tree.tree,
            "state": tree.state,
            "outcome": tree.outcome,
            "tasks": tasks,
            "done": done,
            "checks": {name: {True: "pass", False: "fail", None: "pending"}[r] for name, r in tree.results.items()},
            "cost": self._cost,
            "limit": tree.cost_limit,
            "grace": tree.grace_for is not None,
            "waits": tree.waits,
            "situation": self._what_is_left,
            "to_go_on": self._steps,
        }
        return json.dumps(answer, default=json_value) + "\n"

    @property
    def _title(self) -> str:
        return f"{self.tree.tree}: {state_and_outcome(self.tree.state, self.tree.outcome)}"

    @property
    def _steps(self) -> Commands:
        return Commands(self.tree.steps)

    @property
    def _cost(self) -> Total:
        tree = self.tree
        margin = None if tree.at_most is None else tree.at_most - tree.at_least
        return Total(tree.at_least, frozenset([] if tree.cost_is_known else [Unknown(tree.tree, 0, margin)]))

    @property
    def _what_is_left(self) -> str:
        tree = self.tree
        done, tasks = tree.tasks_done or (0, 0)
        left = f"The plan has {counted(tasks - done, 'open task')}." if done < tasks else None
        notes = [] if tree.state == "closed" else [left, *tree.deleted_tasks]
        return " ".join(filter(None, [tree.situation, *notes]))

    def _rows(self) -> Iterator[tuple[str, str | Commands]]:
        tree, tasks = self.tree, self.tree.tasks_done
        yield "Tasks", f"{tasks[0]:,} of {tasks[1]:,} done" if tasks else "no plan"
        named = {name: RESULTS[result] for name, result in tree.results.items()}
        if "tests" in named:
            yield "Tests", named.pop("tests")
        yield "Review", named.pop("review", "none")
        if named:
            yield "Checks", "; ".join(f"{name}: {said}" for name, said in named.items())
        limit = f" of {amount_text(tree.cost_limit)}" if tree.cost_limit else ", uncapped"
        short = tree.grace_for or []
        yield "Cost", cell_text(self._cost, None) + limit + (", and the grace was used" if "cost" in short else "")
        if others := [name for name in short if name != "cost"]:
            yield "Grace", f"used, because the {' and the '.join(others)} ran out"
        yield "Waits", self._what_is_left or "nothing"
        if tree.steps:
            yield "To go on", self._steps


BRIEF_FORMATS = {"text": Brief.text, "markdown": Brief.markdown, "json": Brief.json}
