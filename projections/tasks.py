"""Which task a run was working on, and when.

A check may name the task, as those of `loop` do. Otherwise it is the first open task of the plan that the run follows,
unless the next change to the plan shows that the work was on something else.
"""

from bisect import bisect_right
from typing import NamedTuple

from ledger.rules.budget import events as e
from ledger.rules.budget.state import Tree

VERIFICATION = "(verification)"


class Stretch(NamedTuple):
    """Of a run's time, up to the next one."""

    since: str = ""
    stated: str | None = None
    planned: str | None = None
    is_verifying: bool = False

    @property
    def task(self) -> str | None:
        return VERIFICATION if self.is_verifying else self.stated or self.planned

    @property
    def is_by_the_plan(self) -> bool:
        return not (self.is_verifying or self.stated)


class Work(NamedTuple):
    """One run's. `open` has the ids of its plan's open tasks, of which the first has been next from `next_since`."""

    stretches: tuple[Stretch, ...] = (Stretch(),)
    open: tuple[str, ...] = ()
    next_since: str = ""

    def at(self, time: str) -> Stretch:
        return self.stretches[bisect_right(self.stretches, time, key=lambda each: each.since) - 1]

    def after(self, event: e.Event, at: str) -> "Work":
        if type(event) is e.CheckDecided and event.decision == "ALLOW":
            check = event.command
            begins = check.task or check.count in ("invocation", "rerun")
            stated = check.task if begins and check.stage == "work" else self.stretches[-1].stated
            return self._from(at, stated=stated, is_verifying=check.stage == "verify")
        if type(event) is e.RunPaused:
            return self._from(at, stated=None, is_verifying=False)
        if (seen := _followed(event)) is None:
            return self
        work = self._without_guess() if self.guessed_wrong(event) else self
        since = at if self._has_moved_on(seen) else self.next_since
        return work._replace(open=seen.open, next_since=since)._from(at, planned=seen.next)

    def guessed_wrong(self, event: e.Event) -> bool:
        """Whether the plan has moved on in any way but by a tick of its first open task alone."""
        seen = _followed(event)
        return bool(seen and self.open and self._has_moved_on(seen) and self._ticked(seen) != {self.open[0]})

    def _ticked(self, seen: e.PlanCounts) -> set[str]:
        return {*self.open} & {*seen.others}

    def _has_moved_on(self, seen: e.PlanCounts) -> bool:
        return self.open[:1] != seen.open[:1] or bool(self._ticked(seen))

    def _without_guess(self) -> "Work":
        last = self.at(self.next_since)
        earlier = [each for each in self.stretches if each.since < self.next_since]
        later = [last._replace(since=self.next_since), *(s for s in self.stretches if s.since > self.next_since)]
        return self._replace(stretches=(*earlier, *(each._replace(planned=None) for each in later)))

    def _from(self, at: str, **changes: object) -> "Work":
        last = self.stretches[-1]
        if (new := last._replace(**changes)) == last:  # type: ignore[arg-type]
            return self
        return self._replace(stretches=(*self.stretches, new._replace(since=max(at, last.since))))


def _followed(event: e.Event) -> e.PlanCounts | None:
    seen = event.inputs if type(event) is e.PlanChecked and event.command.follow else None
    return seen if seen and seen.tasks else None


def finished_by(event: e.PlanChecked | e.ProgressRecorded, before: Tree) -> int:
    """How many tasks it shows to be newly done. Those that were done when the plan came were not this run's work."""
    number = event.part.number
    if known := before.plans.get(number):
        return known.newly_done(event.inputs)
    was = before.parts[number].done if number < len(before.parts) else 0
    return event.part.done - was if type(event) is e.ProgressRecorded else 0
