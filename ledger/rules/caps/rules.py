"""What a cap's command needs, and what each event does to the accounts."""

from datetime import datetime

from ledger.common.errors import Damaged, Refused, did_you_mean
from ledger.rules.budget.events import Event
from ledger.rules.caps import commands as c
from ledger.rules.caps import events as e
from ledger.rules.caps.accounts import SHARED, Account, Accounts


def require_cap(accounts: Accounts, name: str) -> Account:
    if name not in accounts:
        hint = did_you_mean(name, accounts) or "; `runtab cap list` shows those that are set"
        raise Refused(f"there is no cap {name!r}{hint}")
    return accounts[name]


def admit(accounts: Accounts, command: c.CapCommand) -> None:
    if isinstance(command, c.SetCap):
        return
    each = require_cap(accounts, command.name).cap.each
    if isinstance(command, c.ExtendCap) and command.value and not each:
        raise Refused(f"cap {command.name!r} has one allowance for all its runs; leave out --value")
    if isinstance(command, c.ExtendCap) and not command.value and each == "user":
        raise Refused(f"cap {command.name!r} has an allowance for each user; name one with --value")


def before_counting(accounts: Accounts, command: c.CapCommand | None, now: datetime) -> Accounts:
    """The accounts that a command opens, or with none, those that an import opens again."""
    if command is None:
        return {name: account.emptied(now) for name, account in accounts.items()}
    return {command.name: Account(command.cap).emptied(now)} if isinstance(command, c.SetCap) else {}


def tidied(accounts: Accounts, now: datetime) -> Accounts:
    return {name: account.tidied(now) for name, account in accounts.items()}


def evolve_caps(accounts: Accounts, event: Event, now: datetime) -> Accounts:
    if type(event) is e.CapPosted:
        return accounts | {
            name: accounts[name].posted(value, event.posting, now) for name, value in event.under.items()
        }
    match event:
        case e.CapRemoved(command=command):
            return {name: account for name, account in accounts.items() if name != command.name}
        case e.Counted():
            return accounts | event.opening
        case e.CapExtended(command=command):
            extended = accounts[command.name].extended(command.value or SHARED, command.cost, now)
            return accounts | {command.name: extended}
        case e.CapsCarried():
            return event.accounts
    raise Damaged(f"the caps' history has {event.type}, which belongs in a tree")
