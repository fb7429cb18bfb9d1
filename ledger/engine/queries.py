"""Answers to all that is not a run's command, for those who may ask."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from decimal import localcontext
from itertools import takewhile
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from ledger.common.errors import Damaged, Forbidden, NoLedger, Refused, TooNew
from ledger.common.money import EXACT
from ledger.engine.backfills import has_news, page_of_traces
from ledger.engine.boundary import Caller, Observation, Query, Traces
from ledger.rules.access.first_use import names_for
from ledger.rules.access.guards import as_given_by, member_of
from ledger.rules.access.roles import is_own, may, owns, require
from ledger.rules.access.tokens import Token
from ledger.rules.budget import commands as c
from ledger.rules.budget.check import judge, money_left
from ledger.rules.caps.accounts import balances_of, covering
from ledger.rules.caps.commands import AskCommand, CapCommand, FreezeCommand, ListCaps, SetFreeze, ShowAllowances
from ledger.rules.caps.decide import require_cap
from ledger.rules.caps.freezes import freeze_over
from ledger.rules.policy.rules import decision_of
from ledger.store.log import StoredLog, run_hint
from ledger.store.repository import Repository
from ledger.store.tokens import require_unrevoked
from ledger.views.activity import Activity, activity
from ledger.views.allowance import Allowances, allowances
from ledger.views.answers import View
from ledger.views.caps import CapList, cap_list
from ledger.views.status import Status, status
from ledger.views.summary import Summary, summary


class Queries:
    def __init__(self, log: StoredLog, trees: Repository, project: Path, clock: Callable[[], datetime]) -> None:
        self.log, self.trees, self._project, self._clock = log, trees, project, clock

    def now(self) -> datetime:
        return self._clock()

    def ask(self, query: Query, who: Caller) -> View:
        require_unrevoked(self.log, self.now(), who.token)
        with localcontext(EXACT):
            if isinstance(query, c.StatusQuery):
                self.require(who, "status", query.run)
                return self._status(query.run, query.at, who.role)
            if isinstance(query, ListCaps):
                require(who.token, query.op)
                return self._caps(query.name)
            if isinstance(query, ShowAllowances):
                return self._allowances(query.run, who)
            if isinstance(query, AskCommand):
                from ledger.engine.asks import record_ask

                require(who.token, query.op, own=True)
                return record_ask(self.log, self.trees, query, who, self.now)
            if isinstance(query, c.Reprice):
                from ledger.engine.repricing import Repricing

                require(who.token, query.op)
                return Repricing(self.log, self.trees, self._project, self.now, query).run(who)
            if isinstance(query, CapCommand):
                from ledger.engine.caps import change_cap

                require(who.token, query.op)
                return change_cap(self.log, self.trees, query, who, self.now)
            if isinstance(query, FreezeCommand):
                from ledger.engine.freezes import change_freeze

                require(who.token, query.op)
                if query.run and query.op == SetFreeze.op:  # a mistyped name must not pass for a freeze
                    self.require(who, query.op, query.run)
                    self.trees.require_root(query.run)
                return change_freeze(self.log, self.trees, query, who, self.now)
            from ledger.engine.tokens import answer_about_tokens

            return answer_about_tokens(self.log, self.trees, query, who, self.now())

    def summary(self, run: str, who: Caller, check: c.Check | None = None) -> Summary:
        require_unrevoked(self.log, now := self.now(), who.token)
        self.require(who, "status", run)
        with localcontext(EXACT):
            tree = self.trees.tree_of(run)
            try:
                caps = self.trees.caps.current()
            except (Damaged, TooNew):
                if check:
                    raise
                return summary(tree, run, now, None, role=who.role)  # a report can still be made
            balances = balances_of(caps.accounts, covering(caps.accounts, tree.owner), now)
            freeze = freeze_over(caps.freezes, tree)
            found = summary(tree, run, now, balances, freeze, who.role)
            if check is None:
                return found
            as_given = cast(c.Check, as_given_by(who.token, check)) if who.token else check
            verdict = decision_of(judge(tree, as_given, tree.time_at(now), tree.policy, balances, freeze).hits)
            return replace(
                found, would_allow=verdict == "ALLOW", money_left=money_left(tree, check.stage, now, balances)
            )

    def activity(self, run: str, who: Caller, since: int, runner: str) -> Activity:
        require_unrevoked(self.log, self.now(), who.token)
        self.require(who, "read_events", run)
        tree = self.trees.tree_of(run)
        records = (line.record for line in self.log.lines(tree.name, after=since))
        with localcontext(EXACT):
            return activity(tree, run, takewhile(lambda record: record.seq <= tree.seq, records), runner)

    def latest(self, who: Caller) -> str | None:
        require_unrevoked(self.log, self.now(), who.token)
        trees = self.trees.directory.visible_to(who.token)  # an imported one has its place by its own time
        return max(reversed(trees), key=lambda tree: tree.started).name if trees else None

    def traces(self, wanted: Traces, who: Caller) -> Traces:
        require_unrevoked(self.log, self.now(), who.token)
        # Only the caller's own are paged, since an answer names the last of its page.
        names = sorted(tree.name for tree in self.trees.directory.visible_to(who.token) if tree.name > wanted.after)
        return page_of_traces(map(self.trees.tree_of, names), wanted)

    def has_news(self, run: str, look: Observation, who: Caller) -> bool:
        require_unrevoked(self.log, self.now(), who.token)
        self.require(who, "read_events", run)
        with localcontext(EXACT):
            return has_news(self.trees.tree_of(run), look, self._project)

    def require(self, who: Caller, action: str, run: str) -> None:
        """For reading. A command is authorised under the lock."""
        if who.token:
            exists = self.trees.root_of(run) is not None
            if not may(who.token, action):
                require(who.token, action, is_own(who.token, run, self.trees.tree_of(run) if exists else None))
            if not exists:
                raise no_such_run(self.log, self.trees, run, who)

    def _caps(self, name: str | None) -> CapList:
        accounts, _, _, freezes = self.trees.caps.current()
        if name:
            require_cap(accounts, name)
        return CapList(caps=cap_list(accounts, [name] if name else accounts, self.now()), freezes=list(freezes))

    def _allowances(self, run: str | None, who: Caller) -> Allowances:
        found, member = None, member_of(who.token)
        with suppress(NoLedger, Forbidden):  # to a token, the runs of others are not there
            name = self._latest_of(run, who.token) if run and member and who.token else run
            if name and self.trees.root_of(name):
                self.require(who, "status", name)
                found = self._status(name, None, who.role)
        return allowances(self.trees.caps.current().accounts if member else {}, member, self.now(), found)

    def _latest_of(self, session: str, token: Token) -> str | None:
        """A member's session goes on in a new run once its run has closed."""
        taken = takewhile(self.trees.root_of, names_for(session))
        return next((name for name in reversed(list(taken)) if _is_own(self.trees, token, name)), None)

    def _status(self, run: str, at: int | datetime | None, role: str | None) -> Status:
        if at is None:
            caps = self.trees.caps.current()
            return status(self.trees.tree_of(run), run, self.now(), caps.accounts, caps.freezes, role)
        root = self.trees.require_root(run)
        if isinstance(at, int):
            tree = self.trees.until(root, lambda record: record.seq <= at)
            if tree is None or tree.seq < at:
                last = self.trees.tree_of(run).seq
                raise Refused(f"the history of {root!r} runs from seq 1 to {last}, and has no {at}")
            return status(tree, run, tree.at)
        tree = self.trees.until(root, lambda record: record.at <= at)
        if tree is None:
            raise Refused(f"{root!r} had not started at {at.isoformat()}")
        return status(tree, run, at)


def no_such_run(log: StoredLog, trees: Repository, run: str, who: Caller) -> Refused:
    if not who.token:
        return log.no_such_run(run)
    # A suggestion must not name other people's runs, and the store's name is the server's business.
    runs = [name for tree in trees.directory.visible_to(who.token) for name in tree.runs]
    return Refused(f"there is no run {run!r}{run_hint(run, runs)}")


def _is_own(trees: Repository, token: Token, run: str) -> bool:
    try:
        return owns(token, trees.tree_of(run))
    except (Damaged, TooNew):  # whose it is cannot be told
        return False
