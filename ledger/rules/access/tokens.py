"""Tokens. A secret names its token, so that one query finds it, and only the secret's hash is kept."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import datetime, timedelta
from hashlib import sha256
from typing import ClassVar, Literal

from pydantic import Field

from ledger.common.durations import duration_in
from ledger.common.errors import InvalidInput
from ledger.common.models import Model, Name
from ledger.rules.budget.commands import Labels
from ledger.rules.policy.fields import Stage

Role = Literal["agent", "runner", "approver", "auditor", "admin"]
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
    label: Labels = Field(default={}, description="For a runner: a NAME=VALUE that all its trees get.")
    repo: Name | None = Field(default=None, description="For a runner: the repo that all its trees get.")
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
        if (self.label or self.repo) and self.role != "runner":
            raise InvalidInput("only a runner's token takes label or repo")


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


class RevokeToken(Model):
    """End a token at once, and with it any that it made."""

    op: ClassVar[str] = "token_revoke"
    name: Name


class ListTokens(Model):
    """List the tokens that are neither revoked nor expired."""

    op: ClassVar[str] = "token_list"


TokenRequest = CreateToken | RenewToken | RevokeToken | ListTokens


class Token(Model):
    """`parent` is the hash of the runner's token that made it."""

    name: str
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

    @property
    def is_confined(self) -> bool:
        """It acts only in its own trees."""
        return self.role in ("agent", "runner")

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
