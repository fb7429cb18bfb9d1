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
from datetime import timedelta
from math import ceil
from pathlib import Path
from typing import NamedTuple, cast
from uuid import uuid4

from ledger.client.client import Client
from ledger.common.errors import Forbidden, Refused, StoreError, Unauthorized
from ledger.common.text import plain
from ledger.config.settings import load_settings
from ledger.config.upstreams import SECRET_VARIABLE, URL_VARIABLE
from ledger.providers.keys import holds_a_key
from ledger.rules.access.tokens import CreateToken, RenewToken, RevokeToken
from ledger.runners.exec.job import Job
from ledger.views.answers import Decision
from ledger.views.tokens import NewToken

VARIABLE = "RUNTAB_TOKEN"
LIFETIME, RENEW_EVERY = timedelta(hours=1), timedelta(minutes=20)
_OUR_SECRETS = VARIABLE, SECRET_VARIABLE, URL_VARIABLE
_SHORTEST_TO_SEARCH_FOR = 12  # a shorter one, such as `test`, may be in another value by chance


class AgentToken(NamedTuple):
    name: str | None = None  # if it was made for this command, and so must be revoked
    secret: str | None = None

    def environment(self) -> dict[str, str]:
        """Ours, without our own token under any name."""
        own = os.environ.get(VARIABLE, "").strip()
        others = {name: value for name, value in os.environ.items() if not own or value.strip() != own}
        return others | ({VARIABLE: self.secret} if self.secret else {})


class Renewals:
    """The token expires by itself, in case nothing is left to revoke it. So it is renewed while the command lasts."""

    def __init__(self, job: Job) -> None:
        self._job, self._last = job, job.client.now()

    def keep(self, token: AgentToken) -> None:
        now = self._job.client.now()
        if token.name and now - self._last >= RENEW_EVERY:
            # If the service is down, the next call tries again. What someone has revoked stays so.
            with suppress(StoreError):
                with suppress(Refused):
                    self._job.client.ask(RenewToken(name=token.name, expires=_lifetime(self._job)))
                self._last = now


def make_token(job: Job, admission: Decision) -> AgentToken:
    if not job.client.is_remote:
        return AgentToken()
    if job.summary().role == "agent":  # an `exec` inside another, which will end this token
        return AgentToken(secret=os.environ.get(VARIABLE))
    made = _create(job, admission)
    return AgentToken(made.name, made.token)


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
