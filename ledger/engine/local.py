"""The ledger in this process. Inputs are gathered first; then, under the lock: catch up, decide and append."""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from decimal import localcontext
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ledger.common.errors import Damaged, Forbidden, InvalidInput, Refused, RuntabError, TooNew
from ledger.common.money import EXACT
from ledger.engine.append import append
from ledger.engine.boundary import Caller, Head, Overtaken, Query, Request
from ledger.engine.inputs import Step, plan_steps, steps_for
from ledger.engine.losses import Losses, involves_holds
from ledger.rules.access.guards import as_given_by, authorise
from ledger.rules.access.holds import ending_with, is_retry
from ledger.rules.access.quotas import require_room
from ledger.rules.access.roles import is_own, may, owns, require
from ledger.rules.access.tokens import Token
from ledger.rules.budget import commands as c
from ledger.rules.budget.balances import Balances
from ledger.rules.budget.check import money_left, require_still_allowed
from ledger.rules.budget.decide import decide
from ledger.rules.budget.events import CheckDecided, CommandEvent, Reading
from ledger.rules.budget.state import Tree
from ledger.rules.caps.accounts import balances_of, covering
from ledger.rules.caps.commands import CapCommand, ListCaps
from ledger.rules.caps.decide import require_cap
from ledger.store.batch import Batch, writing
from ledger.store.database import Collision
from ledger.store.lines import Line
from ledger.store.log import StoredLog, run_hint
from ledger.store.losses import loss_streams
from ledger.store.repository import Repository
from ledger.store.tokens import require_unrevoked
from ledger.views.answers import Receipt, View, answer
from ledger.views.caps import CapList, cap_list
from ledger.views.status import Status, status

Steps = list[Step] | InvalidInput | Forbidden


class Gathered(NamedTuple):
    """A request, ready for the lock. `root` is its tree, if that was known."""

    request: Request
    root: str | None
    steps: Steps


class LocalBackend:
    def __init__(self, log: StoredLog, project: Path, clock: Callable[[], datetime]) -> None:
        self.log = log
        self.trees = Repository(self.log)
        self.address, self._project, self._clock = self.log.database.address, project, clock

    def now(self) -> datetime:
        return self._clock()

    def close(self) -> None:
        self.log.database.close()

    def submit(self, requests: Sequence[Request]) -> list[Receipt | RuntabError]:
        return self.commit(self.gather(requests))

    def gather(self, requests: Sequence[Request]) -> list[Gathered]:
        """The slow part, which takes no lock."""
        with localcontext(EXACT):
            requests = [_as_given(request) for request in requests]
            roots = [self._root_for(request.command) for request in requests]
            now = self.now()
            return [
                Gathered(each, root, self._steps(each, root, now)) for each, root in zip(requests, roots, strict=True)
            ]

    def commit(self, gathered: Sequence[Gathered]) -> list[Receipt | RuntabError]:
        known = {each.root for each in gathered if each.root}
        losses = loss_streams(known) if involves_holds(each.request.command for each in gathered) else set()
        with localcontext(EXACT):
            try:
                return self._commit(gathered, losses, only=known)
            except Collision:
                return self._commit(gathered, losses)

    def _commit(
        self, gathered: Sequence[Gathered], loss_streams: set[str], only: Collection[str] = ()
    ) -> list[Receipt | RuntabError]:
        results: list[Receipt | RuntabError] = []
        judged: list[tuple[Head, str]] = []
        creates = any(_starts_a_tree(each.request.command) for each in gathered)
        with writing(self.log, self.trees, create=creates, only=only) as batch:
            tokens = {token.hash: token for each in gathered if (token := each.request.who.token)}.values()
            losses = Losses(self.log, batch, require_unrevoked(self.log, self.now(), *tokens, also=loss_streams))
            for request, _, steps in gathered:
                try:
                    results.append(self._apply(batch, losses, request, steps, judged))
                except (Refused, InvalidInput, Overtaken) as error:
                    results.append(error)
        for head, root in judged:
            head.seq, head.hash = batch.snapshots[root].seq, batch.snapshots[root].hash
        return results

    def ask(self, query: Query, who: Caller) -> View:
        require_unrevoked(self.log, self.now(), who.token)
        with localcontext(EXACT):
            if isinstance(query, c.StatusQuery):
                self.require(who, "status", query.run)
                return self._status(query.run, query.at)
            if isinstance(query, ListCaps):
                require(who.token, query.op)
                return self._caps(query.name)
            if isinstance(query, CapCommand):
                from ledger.engine.caps import change_cap

                require(who.token, query.op)
                return change_cap(self.log, self.trees, query, who, self.now)
            from ledger.engine.tokens import answer_about_tokens

            return answer_about_tokens(self.log, self.trees, query, who, self.now())

    def require(self, who: Caller, action: str, run: str) -> None:
        """For reading. A command is authorised under the lock."""
        if who.token:
            exists = self.trees.root_of(run) is not None
            if not may(who.token, action):
                require(who.token, action, is_own(who.token, run, self.trees.tree_of(run) if exists else None))
            if not exists:
                raise self._no_such_run(run, who)

    def _no_such_run(self, run: str, who: Caller) -> Refused:
        if not who.token:
            return self.log.no_such_run(run)
        # A suggestion must not name other people's runs, and the store's name is the server's business.
        runs = self.log.runs()
        if not may(who.token, "status"):
            runs = [name for name in runs if name.startswith(run) and self._is_own(who.token, name)]
        return Refused(f"there is no run {run!r}{run_hint(run, runs)}")

    def _is_own(self, token: Token, run: str) -> bool:
        try:
            return owns(token, self.trees.tree_of(run))
        except (Damaged, TooNew):  # whose it is cannot be told
            return False

    def _caps(self, name: str | None) -> CapList:
        accounts = self.trees.caps.current().accounts
        if name:
            require_cap(accounts, name)
        return CapList(caps=cap_list(accounts, [name] if name else accounts, self.now()))

    def _status(self, run: str, at: int | datetime | None) -> Status:
        if at is None:
            return status(self.trees.tree_of(run), run, self.now(), self.trees.caps.current().accounts)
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

    def load(self, bundle: BinaryIO, who: Caller) -> tuple[int, int]:
        from ledger.engine.bundles import import_bundle

        require(who.token, "import")
        require_unrevoked(self.log, self.now(), who.token)
        with localcontext(EXACT):
            return import_bundle(self.log, bundle, who.writer, self.now)

    def _root_for(self, command: c.Command) -> str | None:
        return command.run if _starts_a_tree(command) else self.trees.root_of(_joins(command))

    def _steps(self, request: Request, root: str | None, now: datetime) -> Steps:
        command, tree = request.command, None
        if root and not _starts_a_tree(command):
            tree = self.trees.recent(root).tree  # folding a long history here keeps the lock short
            if tree and request.files.transcripts and tree.seq < request.files.seen:
                tree = self.trees.current(root).tree
        try:
            return steps_for(request, tree, self._project, now)
        except (InvalidInput, Forbidden) as error:
            if _starts_a_tree(command) and not (command.key or request.who.token):  # before the store is created for it
                raise
            return error

    def _apply(
        self, batch: Batch, losses: Losses, request: Request, steps: Steps, judged: list[tuple[Head, str]]
    ) -> Receipt:
        command, who, _, head = request
        root = command.run if command.run in batch.snapshots else self.trees.root_of(command.run)
        if who.token:
            joined = root or self.trees.root_of(_joins(command))
            authorise(who.token, command, batch.tree(joined).tree if joined else None)
        if head and root and losses.judge(root, request, head, self.now()):
            judged.append((head, root))
        if type(command) is c.Release and root and losses.may_be_reissued(root, who):
            raise Refused(
                f"the store has lost history, so hold {command.hold!r} may now be another's; see `runtab status`"
            )
        if type(command) is c.Spend and (counted := losses.counted(command, root, who)) is not command:
            root = root if counted.run == command.run else counted.run
            command, request = counted, request._replace(command=counted)
            steps = steps if isinstance(steps, RuntabError) else [steps[0]._replace(command=counted)]
        if root and command.key and (first := batch.first_under_key(root, command.run, command.key)):
            return self._repeat(batch, first, request, batch.tree(root).tree)
        if type(command) is c.Start:
            if root:
                raise Refused(f"run {command.run!r} already exists; choose another name")
            root = self.trees.root_of(command.parent) if command.parent else command.run
        if root is None:
            raise self._no_such_run(_joins(command), who)
        if isinstance(steps, RuntabError):
            raise steps
        tree, clock = batch.tree(root).tree, self.now()
        at, behind, remaining = clock, None, None
        if tree:
            steps = _not_overtaken(steps, request, tree) if request.files.seen else steps
            steps = [*plan_steps(request, tree), *steps] if type(command) is c.Check and request.files.plans else steps
            at = tree.time_at(clock)
            behind = clock if tree.is_far_ahead_of(clock) else None
        for asked, inputs in steps:
            step = ending_with(who.token, asked, tree, clock) if who.token and tree else asked
            if tree and type(step) is c.Check:
                inputs = _balances(batch, tree, behind or at) or None
                remaining = None if step.least_cost is None else money_left(tree, step.stage, at, inputs or ())
            seq = tree.seq + 1 if tree else 1
            events = decide(tree, step, at, inputs, era=losses.era(root))
            if who.token and tree:
                require_room(who.token, tree, events)
            tree = append(batch, root, events, who.stamp(step.run, at, step, behind))
            if asked is command:
                answered = events[0], seq
        if head and type(command) is c.Start:  # what was seen of an earlier run of that name no longer matters
            judged.append((head, root))
        receipt = answer(*answered, tree=tree)
        return receipt if remaining is None else receipt.model_copy(update={"remaining": remaining})

    def _repeat(self, batch: Batch, first: Line, request: Request, tree: Tree | None) -> Receipt:
        (command, who, *_), event, seq = request, first.record.data, first.record.seq
        # A spend may be retried under a new token, but an ALLOW and its hold are for the one who asked.
        if who.token and isinstance(event, CheckDecided) and first.record.writer != who.writer:
            raise Forbidden(f"key {command.key!r} was used at seq {seq} with another token; use a new key")
        if not isinstance(event, CommandEvent) or not is_retry(who.token, command, event.command):
            raise Refused(f"key {command.key!r} was used at seq {seq} with other arguments; use a new key")
        if tree and isinstance(event, CheckDecided) and event.decision == "ALLOW":
            require_still_allowed(tree, event, seq, tree.time_at(self.now()), _balances(batch, tree, self.now()))
        return answer(event, seq, repeat=True, tree=tree)


def _as_given(request: Request) -> Request:
    token = request.who.token
    return request._replace(command=as_given_by(token, request.command)) if token else request


def _balances(batch: Batch, tree: Tree, now: datetime) -> Balances:
    accounts = batch.caps.accounts
    return balances_of(accounts, covering(accounts, tree.owner), now) if accounts else ()


def _starts_a_tree(command: c.Command) -> bool:
    return type(command) is c.Start and command.parent is None


def _joins(command: c.Command) -> str:
    return command.parent if type(command) is c.Start and command.parent else command.run


def _not_overtaken(steps: list[Step], request: Request, tree: Tree) -> list[Step]:
    """A reading that was overtaken may still be the newer one, so reading again comes before dropping it."""
    command, who, files, _ = request
    if tree.seq == files.seen:
        return steps
    newer = {source: known for source, known in tree.transcripts.items() if known.read_at > files.seen}
    stale = [step for step in steps if isinstance(step.inputs, Reading) and step.inputs.source in newer]
    unseen = any(known.attached_at > files.seen and known.host == who.host for known in newer.values())
    unseen |= any(known.attached_at > files.seen for known in tree.plans.values())
    if files.can_read_again and (stale or (unseen and isinstance(command, c.Check))):
        raise Overtaken
    return [step for step in steps if step.command is command or step not in stale]
