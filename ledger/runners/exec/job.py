"""A command that `exec` runs, and its dealings with the ledger."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from threading import Event
from typing import TYPE_CHECKING, Literal, NamedTuple, Self, cast

from ledger.client.client import Client, Order
from ledger.client.waiting import Waiter
from ledger.common.errors import Refused
from ledger.rules.budget import commands as c
from ledger.rules.policy.fields import Stage
from ledger.rules.policy.rules import OUT_OF_BUDGET
from ledger.views.answers import Decision
from ledger.views.summary import Summary

if TYPE_CHECKING:
    from ledger.runners.exec.loopback import Loopback

RUNNER = "exec"


class Stop(NamedTuple):
    check: c.Check
    decision: Decision


@dataclass(frozen=True)
class Job:
    client: Client
    argv: list[str]
    check: c.Check
    transcripts: tuple[str, ...]
    free: bool
    interval: float
    kill_after: float
    gateway: "Loopback | None" = None
    abandoned: Event = field(default_factory=Event)  # the shell that waited for `exec` is gone
    counts: Literal["invocation", "rerun"] | None = "invocation"  # what its admission uses; a rerun uses one of each
    task: str | None = None  # what its admission says that it is for
    sink: Callable[[bytes], object] | None = None  # gets its standard output and error, in place of ours
    overheard: bool = False  # the end of its output is wanted, as it is with a sink
    keyless: bool = False  # it gets no provider's key and no runtab token
    unattended: bool = False  # nobody is there, so it gets no input
    is_verified: bool = False  # checks follow it, so it waits for no more budget once every task is done
    warned: set[str] = field(default_factory=set)  # shared with the jobs that are made from it

    @property
    def run(self) -> str:
        return self.check.run

    @property
    def longest_silence(self) -> float:
        """The seconds that it takes to miss two checks, end the command and read its transcripts."""
        return 3 * self.interval + 3 * self.kill_after + 60

    def warn_once(self, text: str) -> None:
        if text not in self.warned:
            self.warned.add(text)
            print(text, file=sys.stderr)

    def in_stage(self, stage: Stage) -> Self:
        return replace(self, check=self.check.model_copy(update={"stage": stage}))

    def summary(self) -> Summary:
        """With the money that is left for its stage."""
        return self.client.summary(self.run, self.check)

    def ran_out_when_done(self, refusal: Decision | None = None) -> bool:
        """Whether every task is done, and the budget alone gave that refusal, or else the latest check's."""
        tree = self.summary()
        rules = set(tree.refused_by or ())
        if refusal is not None:
            rules = {hit.rule_id for hit in refusal.hits if hit.mode == "enforce" and hit.verdict == "BLOCK"}
        return bool(rules) and rules <= OUT_OF_BUDGET and tree.only_verification_is_left

    def may_wait(self, waiter: Waiter) -> bool:
        """Of a refusal that has just been recorded."""
        return bool(waiter.seconds_left) and not (self.is_verified and self.ran_out_when_done())

    def question(self, *, longer: float = 0, **options: object) -> c.Check:
        """A check with a lease."""
        seconds = None if self.free else int(self.longest_silence + longer)
        ours = {"runner": RUNNER, "estimate_unknown": True, "lease_seconds": seconds}
        return self.check.model_copy(update=ours | options)

    def ask(self) -> Decision:
        """A check that takes no lease."""
        return cast(Decision, self.client.execute(self.question(underway=True, lease_seconds=None)))

    def read(self, path: str, *, finished: bool = False, if_needed: bool = False) -> None:
        check = self.check
        read = c.Read(run=self.run, transcript=path, unit=check.unit, by=check.by, finished=finished)
        self.client.send(Order(read, if_needed))

    def spend(self, **options: object) -> None:
        check = self.check
        self.client.execute(c.Spend.model_validate({"run": self.run, "unit": check.unit, "by": check.by, **options}))

    def release(self, lease: str | None) -> None:
        if lease:
            with suppress(Refused):  # someone has settled it by hand
                self.client.execute(c.Release(run=self.run, hold=lease, by=self.check.by))
