"""Tokens. A secret names its token, so that one query finds it, and only the secret's hash is kept."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from ledger.common.durations import duration_in
from ledger.common.errors import InvalidInput
from ledger.common.models import Model, Name
from ledger.rules.budget.commands import Labels, Names
from ledger.rules.policy.fields import Stage

Role = Literal["agent", "runner", "member", "approver", "auditor", "admin"]
STARTERS: tuple[Role, ...] = "runner", "member"  # they start trees, and act only in those
_SECRET = re.compile(r"rt_([\w-]{1,2400})\.[\w-]{20,100}", re.ASCII)
LONGEST_DAYS = 99_999


def _duration(text: str) -> timedelta:
    if not 1 <= (seconds := duration_in(text) or 0) <= LONGEST_DAYS * 86_400:
        raise InvalidInput(f"expires: expected a duration such as 1h30m or 30d, from 1s to {LONGEST_DAYS}d")
    return timedelta(seconds=seconds)


class CreateToken(Model):
    """Make a token, and print its secret once."""

    op: ClassVar[str] = "token_create"
    name: Name
    role: Role = Field(description="What it may do.")
    run: Name | None = Field(default=None, description="For an agent: a run of the one tree that it may use.")
    stage: Stage | None = Field(default=None, description="For an agent: the stage of all its checks. Default: work.")
    user: Name | None = Field(
        default=None, description="Whose it is. A user's keys share runs and caps. Default: NAME."
    )
    label: Labels = Field(default={}, description="For a runner or member: a NAME=VALUE that all its trees get.")
    may_label: Names = Field(
        default=(), description="For a runner or member: a label that each of its trees must choose, and caps count."
    )
    repo: Name | None = Field(default=None, description="For a runner or member: the repo that all its trees get.")
    expires: Name | None = Field(default=None, description="How long it lasts, such as 12h or 30d. Default: no end.")

    @property
    def lifetime(self) -> timedelta | None:
        return None if self.expires is None else _duration(self.expires)

    def check_input(self) -> None:
        _ = self.lifetime
        if "/" in self.name:
            raise InvalidInput("a token's name has no slash; that marks a token which a runner made")
        if (self.role == "agent") != (self.run is not None) or (self.stage and self.role != "agent"):
            raise InvalidInput("an agent's token needs --run, and only an agent's takes --run or --stage")
        if (self.label or self.may_label or self.repo) and self.role not in STARTERS:
            raise InvalidInput("only a runner's or a member's token takes label, may_label or repo")
        if self.user and self.role == "agent":
            raise InvalidInput("an agent's token takes no user; it spends for whoever started its run")
        for name in self.may_label:
            if "=" in name or "," in name:
                raise InvalidInput(f"may_label takes one label's name, such as customer; got {name!r}")
            if name in self.label:
                raise InvalidInput(f"the label {name!r} is either fixed, with label, or chosen, with may_label")


class RenewToken(Model):
    """Give an agent's token a new expiry. It may have expired, but may not have been revoked."""

    op: ClassVar[str] = "token_renew"
    name: Name
    expires: Name = Field(description="How long it lasts from now, such as 90m.")

    @property
    def lifetime(self) -> timedelta:
        return _duration(self.expires)

    def check_input(self) -> None:
        _ = self.lifetime


class LabelUser(Model):
    """Change the labels of all a user's tokens. Runs that have started keep theirs."""

    op: ClassVar[str] = "token_label"
    user: Name
    label: Labels = Field(default={}, description="A NAME=VALUE to add or change.")
    remove: Names = Field(default=(), description="A label to take away.")

    def applied_to(self, labels: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in labels.items() if name not in self.remove} | self.label

    def check_input(self) -> None:
        if not (self.label or self.remove):
            raise InvalidInput("give a label to set, or one to remove")


class RevokeToken(Model):
    """End a token at once, and with it any that it made."""

    op: ClassVar[str] = "token_revoke"
    name: Name | None = None
    user: Name | None = Field(default=None, description="End all this user's tokens, in place of one by name.")

    def check_input(self) -> None:
        if (self.name is None) == (self.user is None):
            raise InvalidInput("give either a token's name or a user")


class ListTokens(Model):
    """List the tokens that are neither revoked nor expired."""

    op: ClassVar[str] = "token_list"


TokenCommand = CreateToken | RenewToken | LabelUser | RevokeToken
TokenRequest = TokenCommand | ListTokens


class Token(Model):
    """`parent` is the hash of the runner's token that made it. `user` is whose it is, by default its name."""

    name: str
    user: str = ""
    role: Role
    hash: str
    created: datetime
    created_by: str
    expires: datetime | None = None
    run: str | None = None
    stage: Stage | None = None
    labels: dict[str, str] = Field(default={})
    repo: str | None = None
    parent: str | None = None
    may_label: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _with_user(cls, data: Any) -> Any:
        return {**data, "user": data.get("user") or data.get("name")} if isinstance(data, dict) else data

    @property
    def has_own_trees(self) -> bool:
        return self.role in STARTERS

    @property
    def is_confined(self) -> bool:
        """It acts only in its own trees."""
        return self.role == "agent" or self.has_own_trees

    def holds(self, now: datetime) -> bool:
        return self.expires is None or now < self.expires


def maker_of(name: str) -> str:
    """The name of the runner's token that made this one, if any did."""
    return name.partition("/")[0]


def secret_for(name: str, random: str) -> str:
    return f"rt_{urlsafe_b64encode(name.encode()).decode().rstrip('=')}.{random}"


def name_in(secret: str) -> str | None:
    try:
        name = urlsafe_b64decode(found[1] + "==").decode() if (found := _SECRET.fullmatch(secret)) else None
    except ValueError:
        return None
    return None if name and "\0" in name else name


def hash_of(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()
