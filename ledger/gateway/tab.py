"""What a door gives the gateway: where calls go, who pays for them, and how long anything is waited for."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ledger.common.errors import RuntabError
from ledger.rules.budget.commands import Check, Command
from ledger.rules.policy.fields import Stage
from ledger.views.answers import Decision, Receipt


class Tab(NamedTuple):
    """The run that pays for a call. `submit` may block; the other two functions may not."""

    run: str
    stage: Stage
    unit: str | None
    submit: Callable[[Sequence[Command]], Sequence[Receipt | RuntabError]]
    on_refusal: Callable[[Check | None, Decision | str], None] = lambda check, why: None  # no check without a price
    on_shortened: Callable[[], None] = lambda: None  # an answer ran into a cap that the budget had lowered
    wait_seconds: float = 600  # for other calls to settle


OpenTab = Callable[[str, Mapping[str, str]], Tab]  # from a token and the headers; it may block, or raise Unauthorized


class Timing(NamedTuple):
    """In seconds."""

    poll: float = 0.5  # between tries, while another process holds the money
    renewal: float = 30  # a call that is quicker makes only two commits
    hold: int = 120  # so long after a gateway dies, its calls become unknown costs
    connect: float = 30
    counting: float = 3  # for the provider to count a prompt
    silence: float = 900  # from the upstream; the providers' own clients wait ten minutes
    linger: float = 2  # for whatever follows an answer's last event
    reader: float = 120  # in all, for a client to take one answer
    settle: float = 60  # that an answer's end waits for the ledger
    retry: float = 3600  # that a settle is tried for
