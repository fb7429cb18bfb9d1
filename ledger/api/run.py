"""A run's commands as methods. Each builds the same model as the command line does, and returns its answer."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, TypeVar, cast

from ledger.api.warning import warn_of_caps
from ledger.client.client import Client
from ledger.client.waiting import Waiter, seconds_of
from ledger.common.errors import Blocked
from ledger.common.money import ZERO, at_most_of
from ledger.providers.reader import spends_of
from ledger.rules.budget import commands as c
from ledger.rules.budget.quota import Window
from ledger.rules.policy.fields import Stage
from ledger.views.answers import Corrected, Counted, Decision, Receipt, Spent
from ledger.views.status import Status

AnyMoney = Decimal | str | int | float
AnyPath = str | os.PathLike[str]
LEFT_OUT: Any = ...
A = TypeVar("A", bound=Receipt)


def options_of(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those that were given. Only of a cost does `None` say something."""
    given = {name: value for name, value in arguments.items() if value is not None and value is not LEFT_OUT}
    del given["self"]
    return given | {"cost": None} if arguments.get("cost", LEFT_OUT) is None else given


def _together(answers: Sequence[Spent]) -> Spent:
    at_least = sum(answer.at_least for answer in answers)
    sums = {
        "cost": None if any(answer.cost is None for answer in answers) else at_least,
        "at_least": at_least,
        "at_most": at_most_of(ZERO, (answer.at_most for answer in answers)),
        "tokens": sum(answer.tokens for answer in answers),
        "unknown": list(dict.fromkeys(reason for answer in answers for reason in answer.unknown)),
    }
    return answers[-1].model_copy(update=sums)


class Run:
    """Get one from `Ledger.start` or `Ledger.run`. A refusal raises; a check that is not allowed does not."""

    def __init__(self, client: Client, name: str) -> None:
        self._client, self.name = client, name

    def __repr__(self) -> str:
        return f"Run({self.name!r})"

    def _send(self, kind: type[c.Command], answer: type[A], arguments: dict[str, Any]) -> A:
        return cast(A, self._client.execute(c.parse(kind, options_of(arguments) | {"run": self.name})))

    def ship(self, repo: Sequence[str], *, by: str | None = None, key: str | None = None) -> Receipt:
        """Add a placeholder part for each repo that has none."""
        return self._send(c.Ship, Receipt, locals())

    def plan(
        self,
        tasks: int | None = None,
        criteria: int | None = None,
        *,
        file: AnyPath | None = None,
        criteria_file: AnyPath | None = None,
        follow: bool | None = None,
        spec: str | None = None,
        repo: str | None = None,
        by: str | None = None,
        key: str | None = None,
    ) -> Counted:
        """Record a plan's size, which raises its part to the formula."""
        return self._send(c.Plan, Counted, locals())

    def progress(
        self,
        done: int | None = None,
        *,
        file: AnyPath | None = None,
        spec: str | None = None,
        repo: str | None = None,
        by: str | None = None,
        key: str | None = None,
    ) -> Counted:
        """Record how many tasks are done now."""
        return self._send(c.Progress, Counted, locals())

    def spend(
        self,
        cost: AnyMoney | None = LEFT_OUT,
        *,
        unknown_cost: bool | None = None,
        model: str | None = None,
        deployment: bool | None = None,
        provider: str | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        cache_write_1h_tokens: int | None = None,
        web_searches: int | None = None,
        detail: Mapping[str, int] | None = None,
        tier: str | None = None,
        us_only: bool | None = None,
        at_least: AnyMoney | None = None,
        at_most: AnyMoney | None = None,
        why: str | None = None,
        call_id: str | None = None,
        session: str | None = None,
        subagent: str | None = None,
        agent_type: str | None = None,
        at: datetime | str | None = None,
        tokens: int | None = None,
        steps: int | None = None,
        invocations: int | None = None,
        reruns: int | None = None,
        unit: str | None = None,
        hold: str | None = None,
        so_far: bool | None = None,
        resolves: int | None = None,
        total_of: str | None = None,
        by: str | None = None,
        key: str | None = None,
    ) -> Spent:
        """Record what was spent. `input_tokens` are uncached. `tokens` at a cost of `None` are an unknown cost."""
        return self._send(c.Spend, Spent, locals())

    def record(
        self,
        response: object,
        *,
        provider: str | None = None,
        unit: str | None = None,
        hold: str | None = None,
        by: str | None = None,
        key: str | None = None,
    ) -> Spent:
        """Record a response of the Anthropic, OpenAI or Google SDK, or its JSON. It counts once under its id."""
        own, *further = spends_of(response, provider and provider.lower())
        # The hold is settled last, so that it covers the response until all of it is recorded.
        answers = [
            self.spend(**options, unit=unit, by=by, key=key and f"{key}/{number}")
            for number, options in enumerate(further)
        ]
        return _together([*answers, self.spend(**own, unit=unit, hold=hold, by=by, key=key)])

    def read(
        self,
        transcript: AnyPath,
        *,
        unit: str | None = None,
        finished: bool | None = None,
        by: str | None = None,
        key: str | None = None,
    ) -> Spent:
        """Attach a transcript, or a folder of them, and read it now."""
        return self._send(c.Read, Spent, locals())

    def check(
        self,
        stage: Stage | None = None,
        *,
        unit: str | None = None,
        task: str | None = None,
        tool: str | None = None,
        model: str | None = None,
        runner: str | None = None,
        underway: bool | None = None,
        estimate_cost: AnyMoney | None = None,
        estimate_tokens: int | None = None,
        estimate_unknown: bool | None = None,
        count: Literal["step", "invocation", "rerun"] | None = None,
        hold: bool | None = None,
        bounded: bool | None = None,
        hold_seconds: int | None = None,
        least_cost: AnyMoney | None = None,
        least_while_busy: AnyMoney | None = None,
        whole_only: bool | None = None,
        unpriced: str | None = None,
        lease_seconds: int | None = None,
        renew: str | None = None,
        listener: str | None = None,
        subagent: str | None = None,
        explain: bool | None = None,
        wait: str | float | None = None,
        by: str | None = None,
        key: str | None = None,
    ) -> Decision:
        """Ask whether the run may go on. The answer is true only for `ALLOW`.

        `wait`, in seconds or as text such as "30m", is how long to wait for a check that is not allowed to become so.
        """
        options = options_of(locals()) | {"run": self.name}
        options.pop("wait", None)
        return Waiter(self._client, 0 if wait is None else seconds_of(wait)).check(c.parse(c.Check, options))

    def quota(
        self, window: Window, *, used: int, resets: datetime | str, by: str | None = None, key: str | None = None
    ) -> Receipt:
        """Record how full a subscription's window is, in percent."""
        return self._send(c.Quota, Receipt, locals())

    def release(self, hold: str, *, by: str | None = None, key: str | None = None) -> Receipt:
        """Free a hold on which nothing was spent."""
        return self._send(c.Release, Receipt, locals())

    def raise_limits(
        self,
        *,
        reason: str,
        cost: AnyMoney | None = None,
        minutes: int | None = None,
        invocations: int | None = None,
        reruns: int | None = None,
        steps: int | None = None,
        tokens: int | None = None,
        seen: int | None = None,
        quota: int | None = None,
        by: str | None = None,
        key: str | None = None,
    ) -> Receipt:
        """Raise limits of the tree; 0 is uncapped."""
        return self._send(c.Raise, Receipt, locals())

    def correct(
        self,
        seq: int,
        *,
        cost: AnyMoney,
        reason: str,
        seen: int | None = None,
        by: str | None = None,
        key: str | None = None,
    ) -> Corrected:
        """Say what the spend at `seq` really cost."""
        return self._send(c.Correct, Corrected, locals())

    def approve(
        self,
        rule: str,
        *,
        reason: str | None = None,
        seen: int | None = None,
        by: str | None = None,
        key: str | None = None,
    ) -> Receipt:
        """Approve a `REQUIRE_APPROVAL` rule for the tree."""
        return self._send(c.Approve, Receipt, locals())

    def attest(
        self, name: str, result: Literal["pass", "fail", "pending"], *, by: str | None = None, key: str | None = None
    ) -> Receipt:
        """Record the result of a mandatory check."""
        return self._send(c.Attest, Receipt, locals())

    def policy_apply(self, policy: AnyPath | None = None, *, by: str | None = None, key: str | None = None) -> Receipt:
        """Put a policy file in force; by default the project's."""
        return self._send(c.ApplyPolicy, Receipt, locals())

    def pause(
        self, outcome: str | None = None, *, reason: str | None = None, by: str | None = None, key: str | None = None
    ) -> Receipt:
        """Stop the clock until the next allowed check."""
        return self._send(c.Pause, Receipt, locals())

    def close(
        self, outcome: str | None = None, *, seen: int | None = None, by: str | None = None, key: str | None = None
    ) -> Receipt:
        """Close the tree."""
        return self._send(c.Close, Receipt, locals())

    def status(self, at: int | datetime | str | None = None) -> Status:
        """The tree's state now, or as it was at a seq or a time."""
        query = c.parse(c.StatusQuery, {"run": self.name, "at": at})
        return self._client.status(query.run, query.at)

    @contextmanager
    def holding(self, estimate_cost: AnyMoney, **check_options: Any) -> Iterator["Hold"]:
        """Reserve an estimate around a block, or raise `Blocked`. Warns once when a cap is 80% used.

        A block that ends without `spend`, `record` or `release` may have spent anything, so it leaves an unknown cost.
        """
        decision = self.check(estimate_cost=estimate_cost, hold=True, **check_options)
        if decision.hold is None:
            raise Blocked(decision)
        hold = Hold(self, decision.hold, check_options.get("unit"))
        try:
            warn_of_caps(str(self._client.address), decision, stacklevel=3)
        except Warning:  # the program has made warnings errors, so the block will not run
            hold.release()
            raise
        try:
            yield hold
        finally:
            if not hold.settled:
                hold.spend(unknown_cost=True)


class Hold:
    """A reservation made by `Run.holding`."""

    def __init__(self, run: Run, hold_id: str, unit: str | None) -> None:
        self._run, self._unit, self.id, self.settled = run, unit, hold_id, False

    def spend(self, cost: AnyMoney | None = LEFT_OUT, **spend_options: Any) -> Spent:
        """Settle the hold, for more or less than it held. Takes the options of `Run.spend`, and may be repeated."""
        return self._settle(self._run.spend, cost, spend_options)

    def record(self, response: object, **record_options: Any) -> Spent:
        """Settle the hold with a provider's response. Takes the options of `Run.record`, and may be repeated."""
        return self._settle(self._run.record, response, record_options)

    def _settle(self, send: Callable[..., Spent], what: object, options: dict[str, Any]) -> Spent:
        spent = send(what, hold=None if self.settled else self.id, **{"unit": self._unit, **options})
        self.settled = self.settled or not options.get("so_far")
        return spent

    def release(self) -> Receipt:
        """Free the hold, if nothing was spent."""
        receipt = self._run.release(self.id)
        self.settled = True
        return receipt
