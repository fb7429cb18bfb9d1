"""The forms by which a person decides. Each is one of the ledger's commands, and the ledger judges it."""

import json
import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from hashlib import sha256
from typing import NamedTuple

from ledger.common.calendar import moment
from ledger.common.errors import InvalidInput, Outdated, Refused, RuntabError, StoreError
from ledger.rules.budget.balances import Balance
from ledger.rules.budget.commands import Approve, Close, Correct, Raise, Release, Reprice, Spend, parse
from ledger.rules.budget.freeze import Freeze
from ledger.rules.budget.limits import LIMITS
from ledger.rules.caps.commands import ASK_COMMANDS, FREEZE_COMMANDS, AskCommand, ExtendCap, FreezeCommand, LiftFreeze
from ledger.views.advice import Step, extension_step
from ledger.views.answers import Repriced
from projections.queries.unknowns import Unbounded

Decision = Raise | Approve | ExtendCap | Close | Release | Correct | Reprice | Spend | AskCommand | FreezeCommand
KINDS: dict[str, type[Decision]] = {kind.op: kind for kind in (Raise, Approve, ExtendCap, Close, Release, Correct)}
KINDS |= {**ASK_COMMANDS, **FREEZE_COMMANDS}
_RESOLVE, _MISSING = "resolve", "missing "
_TYPED = (*LIMITS, "quota", "reason", "outcome", "label", "user")
_NAMING = ("run", "filters", "name", "value", "rule", "hold", "seq", "ask")
_SEEN = ("seen", "was")  # the state that the form was shown with
Values = Mapping[str, str]


class Unconfirmed(Refused):
    """The form goes through once it is sent back with these words ticked."""


class Form(NamedTuple):
    op: str
    place: str  # the card that it is on, since one cap can stop many runs
    values: Values
    key: str
    problem: str | None = None
    answer: Repriced | None = None
    asks_to_confirm: bool = False

    @property
    def takes_reason(self) -> bool:
        return "reason" in KINDS[self.op].model_fields

    @property
    def hidden(self) -> Values:
        return {"op": self.op, "place": self.place, **{n: self.values[n] for n in _NAMING if self.values.get(n)}}

    @property
    def seen(self) -> Values:
        return {name: self.values[name] for name in _SEEN if name in self.values}


class FailedForm(NamedTuple):
    sent: Values
    error: RuntabError

    @property
    def problem(self) -> str:
        """The pages call an event an entry."""
        return re.sub(r"\bseq (?=\d)", "entry ", str(self.error))


def commands_of(sent: Values, now: datetime) -> list[Decision]:
    """All are checked before any is given."""
    given = {name: value for name, value in sent.items() if value.strip()}
    if (op := given.get("op")) not in (*KINDS, Reprice.op, _RESOLVE) or "key" not in given:
        raise InvalidInput("this form is not one of the page's; reload the page and try again")
    # Sent twice, a form counts once. Changed after Back, it is a new command, which is judged by what it saw.
    given["key"] = sha256(repr(sorted(given.items())).encode()).hexdigest()[:32]
    if op == _RESOLVE:
        if not (fields := [name for name in given if name.startswith(_MISSING)]):
            raise InvalidInput("give the missing amount of at least one cost, which may be 0")
        return [_resolution(field, given[field], given["key"]) for field in fields]
    if op == LiftFreeze.op:
        return [_lifting(given)]
    if op == Reprice.op:
        days = {end: moment(given.get(end), now, UTC, end_of_day=end == "until") for end in ("since", "until")}
        return [parse(Reprice, {name: given[name] for name in ("model", "reason", "dry_run") if name in given} | days)]
    return [parse(KINDS[op or ""], {name: given[name] for name in ("key", *_NAMING, *_SEEN, *_TYPED) if name in given})]


def missing_field(cost: Unbounded) -> str:
    return f"{_MISSING}{cost.hold or cost.seq} {cost.run}"


def _resolution(field: str, amount: str, key: str) -> Spend:
    which, _, run = field.removeprefix(_MISSING).partition(" ")
    resolves = {"resolves" if which.isdecimal() else "hold": which}
    return parse(Spend, {"run": run, "cost": amount, "key": f"{key} {which}", **resolves})


def _lifting(given: Values) -> LiftFreeze:
    try:
        filters = dict(json.loads(given["filters"]))
    except (KeyError, TypeError, ValueError, RecursionError):
        raise InvalidInput("this form names no freeze; reload the page and try again") from None
    return parse(LiftFreeze, filters | {name: given[name] for name in ("reason", "key") if name in given})


def _typed(sent: Values) -> dict[str, str]:
    names = *_TYPED, "model", "since", "until"
    return {name: value for name, value in sent.items() if name in names or name.startswith(_MISSING)}


@dataclass
class Forms:
    """Those of one page. The one that failed comes back as it was filled in."""

    may: Callable[[str], bool]
    failure: FailedForm | None = None  # until its form has shown it
    repriced: tuple[Values, Repriced] | None = None  # what was sent, and its answer

    def offer(self, op: str, place: str, **given: object) -> Form | None:
        if not self.may(op):
            return None
        values = {name: str(value) for name, value in given.items()}
        form = Form(op, place, values, secrets.token_urlsafe(16))
        if self.failure and all(self.failure.sent.get(name) == value for name, value in form.hidden.items()):
            (sent, error), problem, self.failure = self.failure, self.failure.problem, None
            # A store that failed may still have committed, so the second try must count as the same.
            key = sent.get("key", form.key) if isinstance(error, StoreError) else form.key
            if not isinstance(error, Outdated):  # its sender has yet to be told of any change
                values |= {name: sent[name] for name in _SEEN if name in sent}
            asks = isinstance(error, Unconfirmed)
            return form._replace(values=values | _typed(sent), key=key, problem=problem, asks_to_confirm=asks)
        if self.repriced and op == Reprice.op:
            return form._replace(values=values | _typed(self.repriced[0]), answer=self.repriced[1])
        return form

    def advised(self, step: Step, place: str, **seen: object) -> Form | None:
        """The form for a step that the reports advise, with the same amounts. The person gives the reason."""
        values = step.options | {"name" if step.op == ExtendCap.op else "run": step.name, "reason": ""}
        return self.offer(step.op, place, **values, **seen) if step.op in KINDS else None

    def unfreezing(self, freeze: Freeze) -> Form | None:
        filters = {"run": freeze.run, "label": freeze.labels, "user": freeze.user, "was": freeze.at.isoformat()}
        return self.offer(LiftFreeze.op, "frozen", filters=json.dumps(filters))

    def extending(self, balance: Balance, place: str, estimate: Decimal | None = None) -> Form | None:
        return self.advised(extension_step(balance, estimate), place, was=balance.amount)
