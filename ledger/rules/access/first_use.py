"""A member's runs that start on first use: one for each session, job or day. What they are named, and when they end."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import count
from typing import NamedTuple

from ledger.common.errors import Forbidden, InvalidInput
from ledger.common.models import LONGEST_NAME
from ledger.common.money import ZERO, dollars
from ledger.rules.access.roles import owns
from ledger.rules.access.tokens import Token
from ledger.rules.budget.commands import Raise, Start, parse
from ledger.rules.budget.events import FirstUse
from ledger.rules.budget.state import Tree

# The key of such a run's start tells its kind.
SESSION, JOB = "session", "x-runtab-run"
KINDS: dict[str | None, FirstUse] = {SESSION: "session", JOB: "job"}
# A session goes on in a new run. A job cannot, so it is given longer.
IDLE_AFTER: dict[FirstUse, timedelta] = {"session": timedelta(hours=12), "job": timedelta(days=7)}
_LONGEST_STEM = LONGEST_NAME - 20


class Wanted(NamedTuple):
    """What a call says of its run."""

    job: str | None
    session: str | None
    cost: Decimal | None
    labels: dict[str, str]


def run_for(token: Token, wanted: Wanted, now: datetime, find_tree: Callable[[str], Tree | None]) -> str | Start:
    """The run that pays for a member's call, or the start that will make it."""
    labels = {name: value for name, value in wanted.labels.items() if name not in token.labels}
    if wanted.job:
        if (tree := find_tree(wanted.job)) is None:
            return parse(Start, {"run": wanted.job, "key": JOB, "cost": wanted.cost, "label": labels})
        _require_same_job(token, tree, wanted.job, wanted.cost, labels)
        return wanted.job
    counted = token.labels | {name: labels[name] for name in token.may_label if name in labels}
    for name in names_for(wanted.session or _day_of(token, labels, now)):
        if (tree := find_tree(name)) is None:
            break
        if owns(token, tree) and tree.phase != "closed" and counted.items() <= tree.owner.labels.items():
            return name
    return parse(Start, {"run": name, "key": SESSION, "label": labels})


def names_for(session: str) -> Iterator[str]:
    """The gateway and the hook try them in this order. Only the gateway passes over a run that has other labels."""
    yield session
    yield from (f"{session[:_LONGEST_STEM]}.{number}" for number in count(2))


def idle_from(tree: Tree) -> datetime | None:
    """When it will have been idle for long enough to close. `None` if it is closed, or someone else's to close."""
    if not tree.owner.first_use or tree.phase == "closed":
        return None
    last = max([tree.at, *(hold.expires for hold in tree.holds.values())])
    return last - tree.skew + IDLE_AFTER[tree.owner.first_use]


def raise_owed(tree: Tree, granted: Decimal) -> Raise | None:
    """What a member is granted is added to their session's limit too, or that would stop them where the cap did."""
    if tree.owner.first_use != "session" or tree.phase == "closed" or tree.limits.cost is None:
        return None
    if (limit := (_first_limit(tree) or ZERO) + granted) <= tree.limits.cost:
        return None
    return Raise(run=tree.name, cost=limit, reason=f"{tree.owner.user} was granted {dollars(granted)} more")


def _first_limit(tree: Tree) -> Decimal | None:
    return next((Decimal(change.old) for change in tree.changes if change.limit == "cost"), tree.limits.cost)


def _day_of(token: Token, labels: dict[str, str], now: datetime) -> str:
    whose = "-".join([token.user, *(" ".join(labels[name].split()) for name in sorted(labels))])
    return f"{whose[: _LONGEST_STEM - 11]}-{now.astimezone(UTC).date()}"


def _require_same_job(token: Token, tree: Tree, job: str, cost: Decimal | None, labels: dict[str, str]) -> None:
    """A call that asks for another limit or customer must not be charged as if it had not."""
    if not owns(token, tree):
        raise Forbidden(f"run {job!r} already exists, and is not this token's; choose another name")
    if cost is not None and cost != (limit := _first_limit(tree)):
        was = "no cost limit" if limit is None else f"a limit of {dollars(limit, exact=True)}"
        raise InvalidInput(f"run {job!r} was started with {was}; give the same cost, or name another run")
    for name, value in labels.items():
        if tree.runs[job].labels.get(name) != value:
            raise InvalidInput(f"run {job!r} was not started with {name}={value}; keep its labels, or name another run")
