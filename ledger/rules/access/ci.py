"""Which CI jobs may trade their identity token for a runner's token, and what that token is."""

import json
from collections.abc import Mapping
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, Field

from ledger.common.errors import Forbidden
from ledger.common.models import Model, Name
from ledger.rules.access.events import Identity
from ledger.rules.access.tokens import CreateToken
from ledger.rules.budget.commands import Labels, Names

Claims = Mapping[str, Any]

# Only someone who may write to the repository can cause these. Many others can be caused by anyone's pull request.
OWN_EVENTS = "push", "schedule", "workflow_dispatch", "web"


def _with_an_owner(repository: str) -> str:
    owner, _, name = repository.partition("/")
    if not (owner and name) or _is_pattern(owner):
        raise ValueError("should look like acme/shop or acme/*; anyone can get an identity token, so name the owner")
    return repository


def _is_pattern(text: str) -> bool:
    return bool(set("*?[") & set(text))


class Job(NamedTuple):
    """What an identity token says, in GitHub's words or GitLab's. A tag has no branch."""

    repository: str
    branch: str
    event: str

    @classmethod
    def of(cls, claims: Claims) -> Self:
        def claim(*names: str) -> str:
            return next((claims[name] for name in names if isinstance(claims.get(name), str)), "")

        ref = claim("ref_path", "ref")
        if ref.startswith("refs/pull/"):  # it goes by the branch that it would be merged into
            ref = "refs/heads/" + claim("base_ref").removeprefix("refs/heads/")
        branch = ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else ""
        return cls(claim("repository", "project_path"), branch, claim("event_name", "pipeline_source"))


class CiRule(Model):
    repository: Annotated[Name, AfterValidator(_with_an_owner)] = Field(
        description="The job's repository, such as `acme/shop`, or a pattern such as `acme/*`."
    )
    branch: Names = Field(min_length=1, description="Its branch, or a list. Each may be a pattern.")
    event: Names = Field(default=OWN_EVENTS, min_length=1, description="What may have started it.")
    claims: dict[Name, Name] = Field(default={}, description="Other claims that it must have, such as `environment`.")
    labels: Labels = Field(default={}, description="The labels that its runs get.")

    def admit(self, name: str, claims: Claims, random: str, expires: str) -> CreateToken:
        """For verified claims that it is about. A rule's jobs share their runs, but never across repositories."""
        job = Job.of(claims)
        if job.event not in self.event:
            raise Forbidden(f"the CI rule {name!r} does not list the event {job.event!r}")
        if not (job.branch and any(fnmatchcase(job.branch, pattern) for pattern in self.branch)):
            raise Forbidden(f"the CI rule {name!r} does not list the branch of {claims.get('ref')!r}")
        for claim, value in self.claims.items():
            if str(claims.get(claim, "")) != value:
                raise Forbidden(f"the CI rule {name!r} needs another value of the claim {claim!r}")
        repo = job.repository.lower()
        user = f"{name}:{repo}" if _is_pattern(self.repository) else name
        return CreateToken(
            name=f"{name}-{random}", role="runner", user=user, label=self.labels, repo=repo, expires=expires
        )

    def is_about(self, claims: Claims) -> bool:
        return fnmatchcase(Job.of(claims).repository.lower(), self.repository.lower())


def no_rule_for(claims: Claims) -> Forbidden:
    return Forbidden(f"the service has no CI rule for the repository {Job.of(claims).repository!r}")


def identity_in(claims: Claims) -> Identity:
    """By its claims and not its text, since one signature can be written in several ways."""
    digest = sha256(json.dumps(claims, sort_keys=True).encode()).hexdigest()
    return Identity(issuer=str(claims["iss"]), subject=str(claims["sub"]), id=digest)
