"""The caps' own history: one stream for all caps, in the same format as a tree's."""

from typing import Annotated

from pydantic import Field

from ledger.common.models import KEYED
from ledger.rules.budget.events import Event, Owner
from ledger.rules.budget.freeze import Freeze, Freezes
from ledger.rules.caps import commands
from ledger.rules.caps.accounts import Account, Ask, Posting

CAPS = " caps"  # in place of a tree's name. No run's name begins with a space.
CARRY_EVERY = 512


class CapEvent(Event):
    command: commands.CapCommand


class OpeningEvent(Event):
    """It changes which trees are posted or frozen. A bundle has no order across trees, so it gives each one's seq."""

    heads: dict[str, int]
    opening: dict[str, Account] = Field(default={})


class CapSet(CapEvent, OpeningEvent):
    """`runs` is how many trees the cap covered."""

    type = "cap.set"
    command: commands.SetCap
    runs: int


class CapExtended(CapEvent):
    """`ask` is the number of the ask that it was given to grant."""

    type = "cap.extended"
    command: commands.ExtendCap
    ask: int | None = None


class CapAsked(Event):
    """`owner` is the member, as their token had them, and `name` is the cap."""

    type = "cap.asked"
    command: commands.AskForMore
    owner: Annotated[Owner, KEYED]
    name: str
    ask: Ask

    @property
    def value(self) -> str:
        return self.owner.user


class CapDeclined(Event):
    type = "cap.declined"
    command: commands.DeclineAsk
    name: str
    value: str


class CapRemoved(CapEvent, OpeningEvent):
    type = "cap.removed"
    command: commands.RemoveCap


class FreezeEvent(OpeningEvent):
    command: commands.FreezeCommand
    freeze: Freeze


class FreezeSet(FreezeEvent):
    type = "freeze.set"
    command: commands.SetFreeze


class FreezeLifted(FreezeEvent):
    type = "freeze.lifted"
    command: commands.LiftFreeze


class CapsRecounted(OpeningEvent):
    """An import brought trees and caps together. Each `unposted` tree's events after that seq had not been posted."""

    type = "caps.recounted"
    unposted: dict[str, int]


class CapPosted(Event):
    """Written in the same commit as the tree's event. `under` gives the allowance's value for each cap.

    `waived` does the same for a cap that counts the tree, but does not bind it.
    """

    type = "cap.posted"
    under: dict[str, str]
    waived: dict[str, str] = Field(default_factory=dict)
    posting: Posting


class CapsCarried(Event):
    """The balances carried forward, at every seq that divides by `CARRY_EVERY`, so that a reader can start there."""

    type = "caps.carried"
    accounts: dict[str, Account]
    freezes: Freezes = ()
