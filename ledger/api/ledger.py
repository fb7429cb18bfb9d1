"""A store of run trees."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Self, cast

from ledger.api.run import AnyMoney, AnyPath, Run, options_of
from ledger.client.client import Client
from ledger.common.errors import InvalidInput
from ledger.rules.access.tokens import CreateToken, LabelUser, ListTokens, RevokeToken, Role
from ledger.rules.budget.commands import Reprice, Start, parse
from ledger.rules.caps.cap import Per
from ledger.rules.caps.commands import (
    AskForMore,
    DeclineAsk,
    ExtendCap,
    GrantAsk,
    LiftFreeze,
    ListCaps,
    RemoveCap,
    SetCap,
    SetFreeze,
    ShowAllowances,
)
from ledger.rules.policy.fields import Stage
from ledger.views.allowance import Allowances
from ledger.views.answers import Repriced
from ledger.views.caps import AskReceipt, CapList, CapReceipt, FreezeReceipt
from ledger.views.tokens import NewToken, Revoked, TokenList


class Ledger:
    """Safe to share between threads and across a fork.

    `store` is a path, a `postgresql://` URL or the service's URL; the default is `RUNTAB_STORE`, else the project's
    `.runtab/ledger.db`. `token` is for the service, and by default `RUNTAB_TOKEN`.
    `timeout` is how many seconds a command waits for the store.
    `clock` gives the time, with its zone, so that a test can let days pass. A service goes by its own clock.
    """

    def __init__(
        self,
        store: AnyPath | None = None,
        *,
        timeout: float | None = None,
        token: str | None = None,
        clock: Callable[[], datetime] | None = None,
    ) -> None:
        now = (lambda: _in_utc(clock())) if clock else partial(datetime.now, UTC)
        self._client = Client(store, timeout=timeout, token=token, clock=now)
        if self._client.warning:
            warnings.warn(f"runtab: {self._client.warning}", stacklevel=2)

    def start(
        self,
        run: str,
        *,
        spec: str | None = None,
        repo: str | None = None,
        parent: str | None = None,
        require: Sequence[str] | None = None,
        label: Mapping[str, str] | Sequence[str] | None = None,
        policy: AnyPath | None = None,
        plan: AnyPath | None = None,
        max_cost: AnyMoney | None = None,
        quota: int | None = None,
        cost: AnyMoney | None = None,
        minutes: int | None = None,
        invocations: int | None = None,
        reruns: int | None = None,
        steps: int | None = None,
        tokens: int | None = None,
        by: str | None = None,
        key: str | None = None,
    ) -> Run:
        """Start a new tree, or with `parent` a child that spends from that run's budget."""
        receipt = self._client.execute(parse(Start, options_of(locals())))
        return Run(self._client, receipt.run)

    def run(self, run: str | None = None) -> Run:
        """A run that has been started; by default the one in `RUNTAB_RUN`."""
        name = run or os.environ.get("RUNTAB_RUN")
        if not name:
            raise InvalidInput("name a run, or set RUNTAB_RUN")
        return Run(self._client, name)

    def cap_set(
        self,
        name: str,
        *,
        cost: AnyMoney,
        per: Per,
        reason: str,
        timezone: str | None = None,
        label: Mapping[str, str] | Sequence[str] | None = None,
        repo: str | None = None,
        each: str | None = None,
        by: str | None = None,
        key: str | None = None,
    ) -> CapReceipt:
        """Set an amount that runs share in each period, or replace it. The answer's `runs` is how many it covers."""
        return self._client.execute(parse(SetCap, options_of(locals())))

    def cap_extend(
        self,
        name: str,
        *,
        cost: AnyMoney,
        reason: str,
        value: str | None = None,
        was: AnyMoney | None = None,
        by: str | None = None,
        key: str | None = None,
    ) -> CapReceipt:
        """Give a cap `cost` more, for the current period only. `value` names an allowance of a cap with `each`."""
        return self._client.execute(parse(ExtendCap, options_of(locals())))

    def cap_remove(self, name: str, *, reason: str, by: str | None = None, key: str | None = None) -> CapReceipt:
        """Lift a cap."""
        return self._client.execute(parse(RemoveCap, options_of(locals())))

    def cap_list(self, name: str | None = None) -> CapList:
        """The amount and balance of each cap, or of one, in its current period."""
        return self._client.caps(parse(ListCaps, {"name": name}).name)

    def freeze(
        self,
        run: str | None = None,
        *,
        reason: str,
        label: Mapping[str, str] | Sequence[str] | None = None,
        user: str | None = None,
        by: str | None = None,
        key: str | None = None,
    ) -> FreezeReceipt:
        """Block every check and gateway call of the trees that match all the filters. With none, of every tree."""
        return cast(FreezeReceipt, self._client.ask(parse(SetFreeze, options_of(locals()))))

    def unfreeze(
        self,
        run: str | None = None,
        *,
        reason: str,
        label: Mapping[str, str] | Sequence[str] | None = None,
        user: str | None = None,
        was: datetime | str | None = None,
        by: str | None = None,
        key: str | None = None,
    ) -> FreezeReceipt:
        """Lift the freeze that was given the same filters."""
        return cast(FreezeReceipt, self._client.ask(parse(LiftFreeze, options_of(locals()))))

    def token_create(
        self,
        name: str,
        *,
        role: Role,
        user: str | None = None,
        label: Mapping[str, str] | Sequence[str] | None = None,
        may_label: Sequence[str] | None = None,
        repo: str | None = None,
        run: str | None = None,
        stage: Stage | None = None,
        expires: str | None = None,
    ) -> NewToken:
        """Make a token. The answer's `token` is its secret, which cannot be had again."""
        return cast(NewToken, self._client.ask(parse(CreateToken, options_of(locals()))))

    def token_label(
        self, user: str, *, label: Mapping[str, str] | Sequence[str] | None = None, remove: Sequence[str] | None = None
    ) -> TokenList:
        """Change the labels of all a user's tokens. Runs that have started keep theirs."""
        return cast(TokenList, self._client.ask(parse(LabelUser, options_of(locals()))))

    def token_revoke(self, name: str | None = None, *, user: str | None = None) -> Revoked:
        """End a token, or all of a user's, at once."""
        return cast(Revoked, self._client.ask(parse(RevokeToken, options_of(locals()))))

    def token_list(self) -> TokenList:
        """The tokens that are neither revoked nor expired."""
        return cast(TokenList, self._client.ask(ListTokens()))

    def allowance(self, run: str | None = None) -> Allowances:
        """For a member: the caps over their runs, each with their latest ask. With `run`, also its status."""
        return self._client.allowances(parse(ShowAllowances, {"run": run}).run)

    def cap_ask(
        self,
        name: str | None = None,
        *,
        reason: str,
        cost: AnyMoney | None = None,
        by: str | None = None,
        key: str | None = None,
    ) -> AskReceipt:
        """As a member, ask for more of your own allowance. The default cap is the one with the least left."""
        return cast(AskReceipt, self._client.ask(parse(AskForMore, options_of(locals()))))

    def cap_grant(
        self,
        ask: int,
        *,
        cost: AnyMoney | None = None,
        reason: str | None = None,
        by: str | None = None,
        key: str | None = None,
    ) -> AskReceipt:
        """Grant the ask of that number, for the current period only."""
        return cast(AskReceipt, self._client.ask(parse(GrantAsk, options_of(locals()))))

    def cap_decline(
        self, ask: int, *, reason: str | None = None, by: str | None = None, key: str | None = None
    ) -> AskReceipt:
        """Decline the ask of that number."""
        return cast(AskReceipt, self._client.ask(parse(DeclineAsk, options_of(locals()))))

    def reprice(
        self,
        model: str,
        *,
        reason: str,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        dry_run: bool = False,
        by: str | None = None,
    ) -> Repriced:
        """Price the model's recorded calls again from today's settings. It is safe to repeat."""
        return cast(Repriced, self._client.ask(parse(Reprice, options_of(locals()))))

    def close(self) -> None:
        """Close the connection. A later command opens a new one."""
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _in_utc(time: datetime) -> datetime:
    if not isinstance(time, datetime) or time.utcoffset() is None:
        raise InvalidInput(f"clock must give a datetime with a time zone, not {time!r}")
    return time.astimezone(UTC)
