"""Who pays for a call, as the door that runs the gateway tells it from a token."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ledger.common.errors import RuntabError
from ledger.common.recent import Recent
from ledger.rules.access.tokens import hash_of
from ledger.rules.budget.commands import Check, Command
from ledger.rules.policy.fields import Stage
from ledger.views.answers import Decision, Receipt

MOST_KEPT = 10_000


class Payer(NamedTuple):
    """The run that pays for a call. `submit` may block; the other functions may not."""

    run: str
    stage: Stage
    unit: str | None
    submit: Callable[[Sequence[Command]], Sequence[Receipt | RuntabError]]
    on_refusal: Callable[[Check, Decision | str], None] = lambda check, why: None
    on_shortened: Callable[[], None] = lambda: None  # an answer ran into a cap that the budget had lowered
    wait_seconds: float = 600  # for other calls to settle
    goes_by_headers: bool = False  # the token's next call may be another run's
    on_request: Callable[[bytes], None] = lambda body: None  # before the call's first command
    advice: Callable[[Check, Decision], str] = lambda check, refusal: ""  # sentences that end a refusal


# From a token and the headers. It may block, or raise `Unauthorized`.
FindPayer = Callable[[str, Mapping[str, str]], Payer]


class KnownPayers:
    """The tokens that were good when last checked. A call with one is checked later, on the trip that admits it."""

    def __init__(self, find_payer: FindPayer) -> None:
        self._find_payer = find_payer
        self._good: Recent[str, Payer] = Recent(MOST_KEPT)

    def last_payer(self, token: str) -> Payer | None:
        """It is reason enough to read a request's body, and never to make the call."""
        return self._good.get(hash_of(token))

    def check(self, token: str, headers: Mapping[str, str]) -> Payer:
        """It may block."""
        try:
            payer = self._find_payer(token, headers)
        except Exception:
            self._good.pop(hash_of(token), None)
            raise
        if not payer.goes_by_headers:
            self._good[hash_of(token)] = payer
        return payer
