"""The `oidc:` section of the server's settings: whose word the service takes for who someone is."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from ledger.common.durations import duration_in
from ledger.common.models import Model, Name, Text
from ledger.rules.access.people import Group
from ledger.rules.budget.commands import Names
from ledger.system.network import is_safe_url

LONGEST_LIFETIME = timedelta(days=90)


def _issuer_url(url: str) -> str:
    if not is_safe_url(url) or set("?# ") & set(url):
        raise ValueError("should look like https://login.example.com, with no query; http is only for localhost")
    return url


def _lifetime(text: str) -> str:
    if not 1 <= (duration_in(text) or 0) <= LONGEST_LIFETIME.total_seconds():
        raise ValueError(f"expected a duration such as 12h or 7d, of at most {LONGEST_LIFETIME.days}d")
    return text


IssuerUrl = Annotated[Text, AfterValidator(_issuer_url)]
Lifetime = Annotated[Name, AfterValidator(_lifetime)]


class OidcSettings(Model):
    issuer: IssuerUrl = Field(description="The OpenID provider that people sign in with.")
    client_id: Name = Field(description="The id that the provider gave to this service.")
    client_secret_env: Name | None = Field(
        default=None, description="The variable that has the client's secret, if it has one."
    )
    groups: dict[Name, Group] = Field(
        min_length=1, description="The `role` and `labels` of each group. Someone who is in none is refused."
    )
    groups_claim: Name = Field(default="groups", description="The claim that lists a person's groups.")
    user_claim: Literal["email", "sub"] = Field(
        default="email", description="The claim that names a person: `email`, which must be verified, or `sub`."
    )
    scopes: Names = Field(default=(), description="What to ask for besides `openid` and `email`, such as `[groups]`.")
    expires: Lifetime = Field(default="7d", description="How long a sign-in lasts.")
