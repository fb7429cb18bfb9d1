"""Every failure that runtab expects. A message names the cause and the way out."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

EXIT_STATUS = {"ALLOW": 0, "BLOCK": 3, "REQUIRE_APPROVAL": 4}


class RuntabError(Exception):
    exit_status = 1


class InvalidInput(RuntabError, ValueError):
    """An argument or a file makes no sense, whatever the ledger holds."""

    exit_status = 2


class Refused(RuntabError):
    """The command is well formed, but the ledger does not admit it. Nothing was appended."""


class Forbidden(Refused):
    """The token's role does not allow it."""


class Busy(Refused):
    """Other calls hold the money for now. Ask again once they have settled."""


class Outdated(Refused):
    """Someone else decided first, on the state that this command's sender saw."""


class TooLarge(InvalidInput):
    """A request is past a stated limit."""


class StoreError(RuntabError):
    """The store could not be read or written."""


class InDoubt(StoreError):
    """The connection was lost at the commit. `find_out` asks the store again: the answers, or none if it was undone."""

    def __init__(self, message: str, find_out: Callable[[], Sequence[object]] = tuple) -> None:
        super().__init__(message)
        self.find_out = find_out

    def part(self, start: int, count: int) -> "InDoubt":
        """For some of the commands that shared the commit."""
        return InDoubt(str(self), lambda: self.find_out()[start : start + count])


class Unauthorized(StoreError):
    """The service was given no token, or one that does not hold."""


class NoLedger(StoreError):
    def __init__(self, store: str) -> None:
        super().__init__(f"there is no ledger at {store}; `runtab start RUN` creates one, and --store names another")


class Damaged(StoreError):
    """Stored bytes are not an event, or not the event that belongs in their place."""


class Behind(StoreError):
    def __init__(self, store: str | None = None) -> None:
        """Anyone may be told this, so only the server's own log names the store."""
        option, where = (f" --store {store}", "") if store else ("", ", with the store that it serves")
        super().__init__(
            "the store lacks history that this server has seen, as after a restore from an older backup; "
            f"to go on, an admin says what was lost, on the server's machine{where}: "
            f"`runtab lost --cost USD --reason TEXT{option}`, or --unknown-cost in place of --cost; "
            "add --run RUN to say whose money it was"
        )


class Building(StoreError):
    """The tables behind reports are far behind the log, so any total from them could be too low. Ask again."""

    def __init__(self, done: float, failure: str = "") -> None:
        self.done, self.failure = min(done, 0.99), failure
        then = f"it has stopped: {failure}" if failure else "try again shortly"
        super().__init__(f"the service is reading the ledger for its reports, and is {self.done:.0%} done; {then}")


class TooNew(StoreError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what}, which this release does not know: upgrade runtab")


class Blocked(RuntabError):
    """A check was not allowed, in a place where going on is the only other outcome. `decision` is its answer."""

    def __init__(self, decision: Any) -> None:
        super().__init__(decision)
        self.decision = decision
        self.exit_status = EXIT_STATUS[decision.decision]

    def __str__(self) -> str:
        return str(self.decision.message)


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """A clause to end a message with, or nothing if no choice is close."""
    from difflib import get_close_matches

    close = get_close_matches(str(word)[:200], list(choices), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""
