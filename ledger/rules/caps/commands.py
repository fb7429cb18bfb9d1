"""What can be asked of caps. Like a run's commands, these are stored without their defaults."""

from decimal import Decimal
from typing import ClassVar

from pydantic import Field

from ledger.common.calendar import zone_named
from ledger.common.errors import InvalidInput
from ledger.common.models import Count, Model, Money, Name, Text
from ledger.rules.budget.commands import Asked, Labels, Time
from ledger.rules.caps.cap import EACH_LABEL, MEMBERS_CAP, Cap, Per

LONGEST_ASK = 300  # characters of a reason, which is carried with the balances


class CapCommand(Asked):
    name: Name
    reason: Text = Field(description="Why, for the record.")


class SetCap(CapCommand):
    """Set an amount that runs share in each hour, day, week or month. Setting it again replaces it."""

    op = "cap_set"
    cost: Money = Field(description="US dollars for each period.")
    per: Per = Field(description="The period. A week begins on Monday.")
    timezone: Name = Field(
        default="UTC", description="Whose midnight begins a period, such as Europe/Paris. Default: UTC."
    )
    label: Labels = Field(default={}, description="Cover only trees whose root has this NAME=VALUE.")
    repo: Name | None = Field(default=None, description="Cover only trees whose root is in this repo.")
    each: Name | None = Field(default=None, description="An allowance for each user, repo or label:NAME.")

    @property
    def cap(self) -> Cap:
        return Cap(self.cost, self.per, self.timezone, self.label, self.repo, self.each, self.name == MEMBERS_CAP)

    def check_input(self) -> None:
        _require_ours(self.name)
        if not self.cost:
            raise InvalidInput("a cap's cost must be more than 0; `runtab cap remove` lifts a cap")
        if self.timezone in ("localtime", "posixrules", "Factory"):
            raise InvalidInput("a cap's time zone must be the same on every machine, such as Europe/Paris or UTC")
        zone_named(self.timezone)
        each = self.each or "user"
        if each not in ("user", "repo") and not (each.startswith(EACH_LABEL) and each != EACH_LABEL):
            raise InvalidInput(f"each is user, repo or {EACH_LABEL}NAME; got {each!r}")


class ExtendCap(CapCommand):
    """Give a cap more, for the current period only."""

    op = "cap_extend"
    cost: Money = Field(description="How many US dollars more.")
    value: Text | None = Field(default=None, description="Whose allowance, for a cap that was set with --each.")
    was: Money | None = Field(default=None, description="The amount that you saw. Refuse if it has changed since.")

    def check_input(self) -> None:
        if not self.cost:
            raise InvalidInput("an extension's cost must be more than 0")


class RemoveCap(CapCommand):
    """Lift a cap."""

    op = "cap_remove"

    def check_input(self) -> None:
        _require_ours(self.name)


def _require_ours(name: str) -> None:
    if name == MEMBERS_CAP:
        raise InvalidInput(
            f"cap {name} follows budget_max.cost in the service's settings; "
            "any other cap that covers a member takes its place"
        )


class FreezeCommand(Asked):
    run: Name | None = None
    label: Labels = Field(default={}, description="Only trees in which a run has this NAME=VALUE.")
    user: Name | None = Field(default=None, description="Only trees that this user started.")
    reason: Text = Field(description="Why. Those whom a freeze stops read this.")


class SetFreeze(FreezeCommand):
    """Block every check and gateway call until `unfreeze`: of RUN's tree, of a label or a user, or else of all runs."""

    op = "freeze"


class LiftFreeze(FreezeCommand):
    """Lift the freeze that was given the same RUN, labels and user. Jobs that wait go on."""

    op = "unfreeze"
    was: Time | None = Field(default=None, description="The `at` of the freeze that you saw. Refuse if it is another.")


class ListCaps(Model):
    """Show each cap's amount and balance in its current period."""

    op: ClassVar[str] = "cap_list"
    name: Name | None = None


class AskForMore(Asked):
    """As a member, ask an approver for more of your own allowance, for the current period."""

    op = "cap_ask"
    name: Name | None = None
    reason: Text = Field(description="What you need it for. The approver reads this.")
    cost: Money | None = Field(default=None, description="How many US dollars more. Default: a quarter of the cap.")

    def check_input(self) -> None:
        _require_sound(self.reason, self.cost)


class GrantAsk(Asked):
    """Grant a member's ask, which extends their allowance for the current period."""

    op = "cap_grant"
    ask: Count
    cost: Money | None = Field(default=None, description="How many US dollars more. Default: what was asked for.")
    reason: Text | None = Field(default=None, description="Why, for the record. Default: the member's reason.")

    def check_input(self) -> None:
        _require_sound(None, self.cost)


class DeclineAsk(Asked):
    """Decline a member's ask."""

    op = "cap_decline"
    ask: Count
    reason: Text | None = Field(default=None, description="Why. The member reads this.")

    def check_input(self) -> None:
        _require_sound(self.reason, None)


class ShowAllowances(Model):
    """Show a member their own allowances and, with `run`, that run's status if they may see it."""

    op: ClassVar[str] = "allowance"
    run: Name | None = None


def _require_sound(reason: str | None, cost: Decimal | None) -> None:
    if len(reason or "") > LONGEST_ASK:
        raise InvalidInput(f"the reason is at most {LONGEST_ASK} characters")
    if cost is not None and cost < Decimal("0.01"):
        raise InvalidInput("the cost must be at least 0.01")


AskCommand = AskForMore | GrantAsk | DeclineAsk
ASK_COMMANDS: dict[str, type[AskCommand]] = {kind.op: kind for kind in (AskForMore, GrantAsk, DeclineAsk)}
CAP_COMMANDS: dict[str, type[CapCommand]] = {kind.op: kind for kind in (SetCap, ExtendCap, RemoveCap)}
FREEZE_COMMANDS: dict[str, type[FreezeCommand]] = {kind.op: kind for kind in (SetFreeze, LiftFreeze)}
