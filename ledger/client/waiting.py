"""Wait for a raise, a correction, an approval, an extension or a new period.

The blocked check has stopped the run's clock, and polling records nothing, so a wait uses no minutes.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import cast
from uuid import NAMESPACE_OID, uuid4, uuid5

from ledger.client.client import Client
from ledger.common.durations import duration_in
from ledger.common.errors import Damaged, InvalidInput, NoLedger, StoreError, TooNew, Unauthorized
from ledger.rules.budget.commands import Check
from ledger.views.answers import Decision
from ledger.views.summary import Summary

POLL_SECONDS = 1.0
LONGEST_DAYS = 90

Notice = Callable[[Decision], object]  # shows a decision to the user


def seconds_of(duration: str | float) -> float:
    """From a text such as `90s` or `1h30m`, or a number of seconds."""
    text = str(duration).strip()
    seconds = duration_in(text + "s" if text.replace(".", "", 1).isdecimal() else text)
    if seconds is None:
        raise InvalidInput("wait: expected a duration such as 90s, 30m, 1h30m or 2d")
    if seconds > LONGEST_DAYS * 86_400:
        raise InvalidInput(f"wait: at most {LONGEST_DAYS}d")
    return seconds


class Waiter:
    """Waits for `seconds` in all, however many checks share them. `on_wait` is told why a wait begins."""

    def __init__(self, client: Client, seconds: float, on_wait: Notice | None = None) -> None:
        self.client, self.seconds_left, self._on_wait = client, seconds, on_wait
        self.found: Summary | None = None  # as of the latest answer

    def check(self, check: Check, cancelled: Callable[[], bool] = lambda: False) -> Decision:
        """The first answer that allows, or else the last one, once the time is up or the run is closed."""
        decision = self._ask(check)
        if decision.allowed or not self.seconds_left or self._is_closed(check):
            return decision
        # A key always gets its first answer, so each attempt has its own, which a retry of the whole wait finds again.
        key = check.key or str(uuid4())
        attempts = (check.model_copy(update={"key": str(uuid5(NAMESPACE_OID, f"{key} {n}"))}) for n in count(1))
        while decision.repeat and not decision.allowed:
            decision = self._ask(next(attempts))
        if decision.allowed:
            return decision
        if self._on_wait:
            self._on_wait(decision)
        deadline, attempt, in_doubt = self.client.now().timestamp() + self.seconds_left, next(attempts), False
        while self.seconds_left and not decision.allowed and not cancelled():
            time.sleep(min(POLL_SECONDS, self.seconds_left))
            # By the calendar, so that the time for which a laptop sleeps counts too.
            self.seconds_left = max(0, deadline - self.client.now().timestamp())
            with _outage_ignored():
                found = self.client.summary(check.run, check)
                if (closed := found.state == "closed") or in_doubt or found.would_allow:
                    in_doubt = True  # if the answer is lost, the check may still have been recorded
                    decision = self._ask(attempt)
                    attempt, in_doubt = next(attempts), False
                    if closed:
                        break
        return decision

    def _ask(self, check: Check) -> Decision:
        if not self._on_wait:  # so nothing words the answer
            return cast(Decision, self.client.execute(check))
        decision, self.found, _ = self.client.tell(check)
        return cast(Decision, decision)

    def _is_closed(self, check: Check) -> bool:
        return self.client.summary(check.run).state == "closed"


@contextmanager
def _outage_ignored() -> Iterator[None]:
    try:
        yield
    except (NoLedger, Damaged, TooNew, Unauthorized):  # no wait mends these
        raise
    except StoreError:
        pass
