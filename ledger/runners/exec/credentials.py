"""The secrets that `exec` gives its command, and those that it keeps from it.

Under the service the command gets a token for one tree and one stage, for as long as it runs. A free command runs the
agent's code, so it gets nothing with which to pay for a model.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from math import ceil
from pathlib import Path
from typing import NamedTuple, cast
from uuid import uuid4

from ledger.agents.gateway import settings_text
from ledger.agents.registry import command_types
from ledger.client.client import Client
from ledger.common.errors import Forbidden, Refused, StoreError, Unauthorized
from ledger.common.text import plain
from ledger.config.settings import load_settings
from ledger.config.upstreams import SECRET_VARIABLE, STAND_IN_KEY, URL_VARIABLE
from ledger.providers.keys import holds_a_key, may_have_a_key, may_name_a_key
from ledger.rules.access.tokens import CreateToken, RenewToken, RevokeToken
from ledger.runners.exec.job import Job
from ledger.system.environment import IDENTITY_TOKEN, IDENTITY_URL
from ledger.views.answers import Decision
from ledger.views.tokens import NewToken, Renewed

VARIABLE = "RUNTAB_TOKEN"
LIFETIME, RENEW_EVERY = timedelta(hours=1), timedelta(minutes=20)
_OUR_SECRETS = VARIABLE, SECRET_VARIABLE, URL_VARIABLE
_SHORTEST_TO_SEARCH_FOR = 12  # a shorter one, such as `test`, may be in another value by chance


class AgentToken(NamedTuple):
    name: str | None = None  # if it was made for this command, and so must be revoked
    secret: str | None = None
    expires: datetime | None = None

    def environment(self) -> dict[str, str]:
        """Ours, without our own token under any name."""
        own = os.environ.get(VARIABLE, "").strip()
        others = {name: value for name, value in os.environ.items() if not own or value.strip() != own}
        return others | ({VARIABLE: self.secret} if self.secret else {})


class Renewals:
    """The token expires by itself, in case nothing is left to revoke it. So it is renewed while the command lasts."""

    def __init__(self, job: Job) -> None:
        self._job, self._last = job, job.client.now()
        self._expires: datetime | None = None

    def keep(self, token: AgentToken) -> None:
        now = self._job.client.now()
        # It ends no later than ours, which in CI may be soon.
        life = (self._expires or token.expires or now + LIFETIME) - self._last
        if token.name and now - self._last >= min(RENEW_EVERY, life / 3):
            # If the service is down, the next call tries again. What someone has revoked stays so.
            with suppress(StoreError):
                with suppress(Refused):
                    renewed = self._job.client.ask(RenewToken(name=token.name, expires=_lifetime(self._job)))
                    self._expires = cast(Renewed, renewed).expires
                self._last = now


def make_token(job: Job, admission: Decision) -> AgentToken:
    if not job.client.is_remote:
        return AgentToken()
    if job.summary().role == "agent":  # an `exec` inside another, which will end this token
        return AgentToken(secret=os.environ.get(VARIABLE))
    made = _create(job, admission)
    return AgentToken(made.name, made.token, made.expires)


def end_token(client: Client, token: AgentToken) -> None:
    if not token.name:
        return
    try:
        with suppress(Refused, Unauthorized):  # it has ended already, or with ours
            client.ask(RevokeToken(name=token.name))
    except StoreError:
        way_out = f"runtab token revoke {shlex.quote(token.name)}"
        print(plain(f"runtab: the command's token may still hold; end it with `{way_out}`"), file=sys.stderr)
    if token.secret:
        from ledger.client.remote import side_folder

        shutil.rmtree(side_folder(client.address, token.secret), ignore_errors=True)


def _lifetime(job: Job) -> str:
    return f"{ceil((LIFETIME.total_seconds() + job.longest_silence) / 60)}m"


def _create(job: Job, admission: Decision, attempts: int = 3) -> NewToken:
    name = f"exec-{uuid4().hex[:12]}"
    request = CreateToken(name=name, role="agent", run=job.run, stage=job.check.stage, expires=_lifetime(job))
    try:
        return cast(NewToken, job.client.ask(request))
    except Refused as error:
        if isinstance(error, Forbidden) or attempts == 1:
            job.release(admission.hold)  # what never started cost nothing
            raise
    return _create(job, admission, attempts - 1)  # the name is taken if an answer was lost, and the secret with it


def without_secrets(environment: Mapping[str, str], project: Path) -> dict[str, str]:
    """Leaves out each variable that holds a provider's key or a runtab token, whatever its name."""
    named = load_settings(project, only="gateway").gateway.key_variables
    names = (name for name in os.environ if name in named or name.upper() in _OUR_SECRETS or holds_a_key(name))
    secrets = {os.environ[name].strip() for name in names}
    secrets.discard("")
    long = [secret for secret in secrets if len(secret) >= _SHORTEST_TO_SEARCH_FOR]
    return {
        name: value
        for name, value in environment.items()
        if value.strip() not in secrets and not any(secret in value for secret in long)
    }


def without_identity(environment: Mapping[str, str]) -> dict[str, str]:
    """With a CI job's means to get an identity token, the command could get a runner's token."""
    means = {os.environ.get(name) for name in (IDENTITY_URL, IDENTITY_TOKEN)} - {""}
    return {name: value for name, value in environment.items() if value not in means}


def has_a_key_or_sign_in(environment: Mapping[str, str]) -> bool:
    given = {name: value for name, value in environment.items() if value.strip() not in ("", STAND_IN_KEY)}
    if any(may_name_a_key(name) or may_have_a_key(f"{name}={value}") for name, value in given.items()):
        return True
    found = [kind.credentials(environment) for kind in command_types()]
    texts = [settings_text(Path(".env")), *(text for each in found for text in each.settings)]
    return any(each.is_signed_in for each in found) or any(map(may_name_a_key, texts))
