"""What each event of the caps' history does to the accounts."""

from dataclasses import replace
from datetime import datetime

from ledger.common.errors import Damaged
from ledger.rules.budget.events import Event
from ledger.rules.caps import events as e
from ledger.rules.caps.accounts import SHARED, Accounts


def evolve(accounts: Accounts, event: Event, now: datetime) -> Accounts:
    if type(event) is e.CapPosted:
        return accounts | {
            name: accounts[name].posted(value, event.posting, now, binds=name in event.under)
            for name, value in (event.under | event.waived).items()
        }
    match event:
        case e.CapRemoved(command=command):
            return {name: account for name, account in accounts.items() if name != command.name}
        case e.OpeningEvent():
            return accounts | event.opening
        case e.CapExtended(command=command):
            extended = accounts[command.name].extended(command.value or SHARED, command.cost, now)
            return accounts | {command.name: extended}
        case e.CapAsked(name=name, value=user, ask=ask):
            return accounts | {name: accounts[name].with_ask(user, ask)}
        case e.CapDeclined(name=name, value=user, command=command):
            declined = replace(accounts[name].asks[user], declined=command.reason or "")
            return accounts | {name: accounts[name].with_ask(user, declined)}
        case e.CapsCarried():
            return event.accounts
    raise Damaged(f"the caps' history has {event.type}, which belongs in a tree")
