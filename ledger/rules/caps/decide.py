"""The events of the caps' history: those of a command, and those that follow from a tree's event or an import."""

from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from ledger.common.errors import Outdated, Refused, did_you_mean
from ledger.common.money import dollars
from ledger.rules.budget.events import Event, Owner, Record
from ledger.rules.budget.freeze import Freezes
from ledger.rules.budget.state import Tree
from ledger.rules.budget.versions import CURRENT, VERSIONS, Rules
from ledger.rules.caps import commands as c
from ledger.rules.caps import events as e
from ledger.rules.caps.accounts import SHARED, Account, Accounts, counting, covering
from ledger.rules.caps.cap import MEMBERS_CAP
from ledger.rules.caps.openings import Opening, opened
from ledger.rules.caps.postings import only_looks, posting_for


class Recount(NamedTuple):
    """An import asks for this. `unposted` has the seq after which each tree's events were not posted."""

    unposted: dict[str, int]


class CapInputs(NamedTuple):
    """What `decide` is told of the trees: the last seq of each, and the opening of each that `counts` picks."""

    heads: dict[str, int] = {}
    openings: Sequence[Opening] = ()


def decide(
    accounts: Accounts, command: c.CapCommand | Recount, now: datetime, inputs: CapInputs, rules: Rules = CURRENT
) -> Event:
    match command:
        case c.SetCap():
            opening = opened({command.name: Account(command.cap).emptied(now)}, inputs.openings, now, rules)
            return e.CapSet(command=command, heads=inputs.heads, opening=opening, runs=len(inputs.openings))
        case c.ExtendCap():
            _require_allowance(accounts, command)
            _require_as_seen(accounts[command.name], command, now)
            return e.CapExtended(command=command)
        case c.RemoveCap():
            require_cap(accounts, command.name)
            return e.CapRemoved(command=command, heads=inputs.heads)
        case Recount(unposted):
            emptied = {name: account.emptied(now) for name, account in accounts.items()}
            opening = opened(emptied, inputs.openings, now, rules)
            return e.CapsRecounted(heads=inputs.heads, opening=opening, unposted=unposted)
    raise TypeError(command)


def counts(accounts: Accounts, command: c.CapCommand | Recount) -> Callable[[Owner], bool]:
    """Whose trees the command needs the openings of."""
    if isinstance(command, c.SetCap):
        return command.cap.covers
    return lambda owner: isinstance(command, Recount) and bool(covering(accounts, owner))


def posted(accounts: Accounts, record: Record[Event], before: Tree, after: Tree) -> e.CapPosted | None:
    """What a tree's event adds to the caps' history, if it `is_posted`."""
    if not (accounts and (under := covering(accounts, after.owner))):
        return None
    posting = posting_for(record, before, after)
    if only_looks(record.data, posting) and VERSIONS[record.rules_version].posts_less:
        return None
    waived = {name: value for name, value in counting(accounts, after.owner).items() if name not in under}
    return e.CapPosted(under=under, waived=waived, posting=posting)


def members_cap_change(accounts: Accounts, cost: Decimal | None) -> c.CapCommand | None:
    """What makes the members' cap agree with the service's `budget_max.cost`, if it does not."""
    cap, reason = accounts[MEMBERS_CAP].cap if MEMBERS_CAP in accounts else None, "budget_max.cost in the settings"
    if cost is None:
        return c.RemoveCap(name=MEMBERS_CAP, reason=reason) if cap else None
    wanted = c.SetCap(name=MEMBERS_CAP, cost=cost, per="day", each="user", reason=reason)
    return None if cap == wanted.cap else wanted


def carried(accounts: Accounts, freezes: Freezes, seq: int, now: datetime) -> e.CapsCarried | None:
    """The event that must stand at `seq`, before any other may."""
    if seq % e.CARRY_EVERY:
        return None
    return e.CapsCarried(accounts={name: account.tidied(now) for name, account in accounts.items()}, freezes=freezes)


def next_seq(last: int) -> int:
    """That of the next event but for one that carries the balances."""
    return last + 1 if (last + 1) % e.CARRY_EVERY else last + 2


def require_cap(accounts: Accounts, name: str) -> Account:
    if name not in accounts:
        hint = did_you_mean(name, accounts) or "; `runtab cap list` shows those that are set"
        raise Refused(f"there is no cap {name!r}{hint}")
    return accounts[name]


def _require_as_seen(account: Account, command: c.ExtendCap, now: datetime) -> None:
    balance = account.balance(command.name, command.value or SHARED, now)
    if command.was not in (None, balance.amount):
        raise Outdated(f"nothing was added, because {balance.title} now stands at {dollars(balance.amount)}")


def _require_allowance(accounts: Accounts, command: c.ExtendCap) -> None:
    each = require_cap(accounts, command.name).cap.each
    if command.value and not each:
        raise Refused(f"cap {command.name!r} has one allowance for all its runs; leave out --value")
    if not command.value and each == "user":
        raise Refused(f"cap {command.name!r} has an allowance for each user; name one with --value")
