"""What each tree had used when it reached verification, or the least that it would have."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from ledger.rules.budget import events as e
from ledger.rules.budget.limits import MINUTE, Amount, BudgetSettings, Limit
from ledger.rules.budget.parts import only_verification_is_left
from ledger.rules.budget.state import Tree
from ledger.store.history import Transition, history
from ledger.store.log import Log

SUCCESSES = {"done", "finished", "landed", "merged", "success"}
Plans = tuple[tuple[int, int] | None, ...]  # each part's tasks and criteria, if it has a plan


class Sample(NamedTuple):
    plans: Plans
    used: dict[Limit, Amount]
    reached: bool = True
    cost_known: bool = True

    def is_exact(self, name: Limit) -> bool:
        """Otherwise `used` is only a lower bound on what the run needed."""
        return self.reached and (self.cost_known or name != "cost")


def limits_for(plans: Plans, settings: BudgetSettings) -> dict[Limit, Amount | None]:
    floors = settings.floors
    return settings.total(settings.planned(floors, *plan) if plan else floors for plan in plans).named()


def read_samples(log: Log, now: datetime, since: datetime | None, labels: Mapping[str, str]) -> Iterator[Sample]:
    for name in log.trees():
        first = next(walk := history(log, name))
        if labels.items() <= first.after.owner.labels.items() and (since is None or first.record.when >= since):
            yield _sample_of(first.after, walk, now)


def _sample_of(tree: Tree, rest: Iterable[Transition], now: datetime) -> Sample:
    arrival, reports_progress, cut_off = None, False, False
    for step in rest:
        before, event, tree = tree, step.record.data, step.after
        if before.phase == "closed":
            continue
        reports_progress |= isinstance(event, e.ProgressRecorded) or bool(before.plans)
        all_done, cut_off = only_verification_is_left(before), before.stopped_by is not None
        if _is_verification(event):
            if all_done or not reports_progress:
                arrival = arrival or _measured(before, step.record.at, reached=True)
        elif not all_done and _is_work(event):
            arrival = None  # what was verified was not the whole of the work
    succeeded = (tree.outcome or "").lower() in SUCCESSES and not cut_off
    finished = tree.phase == "closed" and (succeeded or only_verification_is_left(tree))
    return arrival or _measured(tree, now if finished else tree.at, reached=finished)


def _is_verification(event: e.Event) -> bool:
    if isinstance(event, e.CheckAttested):
        return event.command.result != "pending"
    return isinstance(event, e.CheckDecided) and event.command.stage != "work"


def _is_work(event: e.Event) -> bool:
    return isinstance(event, e.CheckDecided | e.PlanChecked | e.PartAdded | e.ProgressRecorded)


def _measured(tree: Tree, at: datetime, reached: bool) -> Sample:
    return Sample(
        tuple(None if part.tasks is None else (part.tasks, part.criteria or 0) for part in tree.parts),
        {"cost": tree.at_least, "minutes": tree.running_time(at) // MINUTE, "invocations": tree.invocations},
        reached,
        cost_known=tree.cost_is_known(at) and not tree.held(at),
    )
