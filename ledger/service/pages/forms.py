"""The forms by which a person decides. Each is one of the ledger's commands, and the ledger judges it."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ledger.common.errors import InvalidInput, RuntabError, StoreError
from ledger.rules.budget.balances import Balance
from ledger.rules.budget.commands import Approve, Close, Raise, Release, parse
from ledger.rules.budget.limits import LIMITS
from ledger.rules.caps.commands import ExtendCap
from ledger.views.advice import Step, extension_step

Decision = Raise | Approve | ExtendCap | Close | Release
KINDS: dict[str, type[Decision]] = {kind.op: kind for kind in (Raise, Approve, ExtendCap, Close, Release)}
_TYPED = (*LIMITS, "reason", "outcome")
_NAMING = ("run", "name", "value", "rule", "hold")
Values = Mapping[str, str]


class Form(NamedTuple):
    op: str
    place: str  # the card that it is on, since one cap can stop many runs
    values: Values
    key: str
    problem: str | None = None

    @property
    def takes_reason(self) -> bool:
        return "reason" in KINDS[self.op].model_fields

    @property
    def hidden(self) -> Values:
        return {"op": self.op, "place": self.place, **{n: self.values[n] for n in _NAMING if self.values.get(n)}}


class FailedForm(NamedTuple):
    sent: Values
    error: RuntabError


def command_of(sent: Values) -> Decision:
    if (kind := KINDS.get(sent.get("op", ""))) is None or not sent.get("key"):
        raise InvalidInput("this form is not one of the page's; reload the page and try again")
    return parse(kind, {name: sent[name] for name in ("key", *_NAMING, *_TYPED) if sent.get(name, "").strip()})


@dataclass
class Forms:
    """Those of one page. The one that failed comes back as it was filled in."""

    may: Callable[[str], bool]
    failure: FailedForm | None = None  # until its form has shown it

    def offer(self, op: str, place: str, **values: str) -> Form | None:
        if not self.may(op):
            return None
        form = Form(op, place, values, secrets.token_urlsafe(16))
        if self.failure and all(self.failure.sent.get(name) == value for name, value in form.hidden.items()):
            (sent, error), self.failure = self.failure, None
            # A store that failed may still have committed, so the second try must count as the same.
            key = sent.get("key", form.key) if isinstance(error, StoreError) else form.key
            typed = {name: sent[name] for name in _TYPED if name in sent}
            return form._replace(values=values | typed, key=key, problem=str(error))
        return form

    def advised(self, step: Step, place: str) -> Form | None:
        """The form for a step that the reports advise, with the same amounts. The person gives the reason."""
        values = step.options | {"name" if step.op == ExtendCap.op else "run": step.name, "reason": ""}
        return self.offer(step.op, place, **values) if step.op in KINDS else None

    def extending(self, balance: Balance, place: str) -> Form | None:
        return self.advised(extension_step(balance), place)
