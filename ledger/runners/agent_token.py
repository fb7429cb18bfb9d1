"""The token that `exec` gives its command under the service: for one tree and one stage, and for as long as it runs."""

import os
import shlex
import shutil
import sys
from contextlib import suppress
from typing import NamedTuple, cast
from uuid import uuid4

from ledger.access.tokens import CreateToken, RevokeToken
from ledger.common.errors import Forbidden, Refused, StoreError, Unauthorized
from ledger.common.text import plain
from ledger.engine.client import Client
from ledger.runners.job import Job
from ledger.views.answers import Decision
from ledger.views.tokens import NewToken

VARIABLE = "RUNTAB_TOKEN"


class AgentToken(NamedTuple):
    name: str | None = None  # if it was made for this command, and so must be revoked
    secret: str | None = None

    def environment(self) -> dict[str, str]:
        """Ours, without our own token under any name."""
        own = os.environ.get(VARIABLE, "").strip()
        others = {name: value for name, value in os.environ.items() if not own or value.strip() != own}
        return others | ({VARIABLE: self.secret} if self.secret else {})


def make(job: Job, admission: Decision) -> AgentToken:
    if not job.client.is_remote:
        return AgentToken()
    if job.client.record_of(admission).role == "agent":  # an `exec` inside another, which will end this token
        return AgentToken(secret=os.environ.get(VARIABLE))
    made = _create(job, admission)
    return AgentToken(made.name, made.token)


def end(client: Client, token: AgentToken) -> None:
    if not token.name:
        return
    try:
        with suppress(Refused, Unauthorized):  # it has ended already, or with ours
            client.ask(RevokeToken(name=token.name))
    except StoreError:
        way_out = f"runtab token revoke {shlex.quote(token.name)}"
        print(plain(f"runtab: the command's token may still hold; end it with `{way_out}`"), file=sys.stderr)
    if token.secret:
        from ledger.engine.remote import side_folder

        shutil.rmtree(side_folder(client.address, token.secret), ignore_errors=True)


def _create(job: Job, admission: Decision, attempts: int = 3) -> NewToken:
    request = CreateToken(name=f"exec-{uuid4().hex[:12]}", role="agent", run=job.run, stage=job.check.stage)
    try:
        return cast(NewToken, job.client.ask(request))
    except Refused as error:
        if isinstance(error, Forbidden) or attempts == 1:
            job.release(admission.hold)  # what never started cost nothing
            raise
    return _create(job, admission, attempts - 1)  # the name is taken if an answer was lost, and the secret with it
