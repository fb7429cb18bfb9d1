"""The `ci:` section of the server's settings: the rules by which a job gets a token, each under its name."""

from typing import Annotated

from pydantic import AfterValidator, Field

from ledger.common.models import Name
from ledger.config.oidc import IssuerUrl, Lifetime
from ledger.rules.access.ci import CiRule

LONGEST_RULE_NAME = 60


def _rule_name(name: str) -> str:
    if "/" in name or len(name) > LONGEST_RULE_NAME:
        raise ValueError(f"a rule's name has no slash, and at most {LONGEST_RULE_NAME} characters")
    return name


RuleName = Annotated[Name, AfterValidator(_rule_name)]


class CiSettings(CiRule):
    issuer: IssuerUrl = Field(
        default="https://token.actions.githubusercontent.com", description="Who signs the job's identity token."
    )
    audience: Name | None = Field(default=None, description="Whom that token is addressed to. Default: `public_url`.")
    expires: Lifetime = Field(default="1h", description="How long the job's token lasts, unless it is renewed.")
