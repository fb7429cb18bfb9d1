"""Commits a run's commands. Inputs are gathered first; then, under the lock: catch up, decide and append."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import localcontext
from pathlib import Path
from threading import Lock
from typing import NamedTuple, cast

from ledger.common.errors import Forbidden, InDoubt, InvalidInput, NoLedger, Refused, RuntabError
from ledger.common.money import EXACT
from ledger.engine.append import append, take_turn_at_caps
from ledger.engine.boundary import Head, NotNeeded, Overtaken, Request
from ledger.engine.cursors import as_of_now, moved
from ledger.engine.inputs import PreparedCommand, is_needed, plan_steps, steps_for
from ledger.engine.losses import Losses, involves_holds
from ledger.engine.queries import no_such_run
from ledger.rules.access.guards import as_given_by, authorise
from ledger.rules.access.holds import ending_with, is_retry
from ledger.rules.access.quotas import require_room
from ledger.rules.access.roles import may, owns
from ledger.rules.budget import commands as c
from ledger.rules.budget.balances import Balances
from ledger.rules.budget.call_ids import charge_name
from ledger.rules.budget.check import money_left, require_still_allowed
from ledger.rules.budget.decide import decide
from ledger.rules.budget.events import CheckDecided, CommandEvent, Event, Owner, Reading, StartInputs
from ledger.rules.budget.evolve import evolve
from ledger.rules.budget.state import Tree
from ledger.rules.caps.accounts import balances_of, counting, covering, require_counted
from ledger.rules.caps.freezes import freeze_over
from ledger.store.batch import Batch, allowance_locks, writing
from ledger.store.database import Collision
from ledger.store.history import ExpenseReader
from ledger.store.lines import Line
from ledger.store.log import TREE, StoredLog, call_stream, key_stream
from ledger.store.losses import loss_streams
from ledger.store.repository import Repository
from ledger.store.tokens import require_unrevoked
from ledger.views.answers import Receipt, answer
from ledger.views.descriptions import receipt_words
from ledger.views.summary import summary

Steps = list[PreparedCommand] | InvalidInput | Forbidden


class Gathered(NamedTuple):
    """A request, ready for the lock. `root` is its tree, if that was known."""

    request: Request
    root: str | None
    steps: Steps
    owner: Owner | None
    expenses: ExpenseReader | None = None  # for a correction


class Committer:
    def __init__(self, log: StoredLog, trees: Repository, project: Path, now: Callable[[], datetime]) -> None:
        self.log, self.trees, self._project, self.now = log, trees, project, now
        self._keeping_cap = Lock()

    def gather(self, requests: Sequence[Request]) -> list[Gathered]:
        """The slow part, which keeps no other command waiting."""
        with localcontext(EXACT):
            requests = [_as_given(request) for request in requests]
            now, gathered, new = self.now(), list[Gathered](), dict[str, Tree | None]()
            self._catch_up(requests)
            for request in requests:
                command = request.command
                root = command.run if command.run in new else self._root_for(command)
                tree = new[command.run] if command.run in new else self._tree_for(request, root)
                steps = self._steps(request, tree, now)
                owner = tree.owner if tree else None
                gathered.append(Gathered(request, root, steps, owner, self._expenses(request, tree)))
                if request.if_needed and _starts_a_tree(command) and not self._exists(command.run):
                    new[command.run] = None if isinstance(steps, RuntabError) else _as_started(steps[0], now)
            if any((owner := _new_owner(each.steps)) and owner.is_member for each in gathered):
                from ledger.engine.members import keep_members_cap

                with self._keeping_cap:  # one counts the trees, for all the members who start meanwhile
                    keep_members_cap(self.log, self.trees, self._project, self.now)
            return gathered

    def commit(self, gathered: Sequence[Gathered]) -> list[Receipt | RuntabError]:
        known = {each.root for each in gathered if each.root}
        losses = loss_streams(known) if involves_holds(each.request.command for each in gathered) else set()
        with localcontext(EXACT):
            try:
                return self._commit(gathered, losses, only=known | self._allowances(gathered))
            except Collision:
                return self._commit(gathered, losses)

    def _allowances(self, gathered: Sequence[Gathered]) -> set[str]:
        """Those that the trees spent from last time. If a cap has been set since, the commit collides."""
        owners = [each.owner for each in gathered if each.owner]
        accounts = self.trees.caps.recent().accounts if owners else {}
        return {name for owner in owners for name in allowance_locks(counting(accounts, owner))} if accounts else set()

    def _commit(
        self, gathered: Sequence[Gathered], loss_streams: set[str], only: Collection[str] = ()
    ) -> list[Receipt | RuntabError]:
        results: list[Receipt | RuntabError] = []
        judged: list[tuple[Head, str]] = []
        creates = any(_starts_a_tree(each.request.command) for each in gathered)
        try:
            with writing(self.log, self.trees, create=creates, only=only) as batch:
                tokens = {token.hash: token for each in gathered if (token := each.request.who.token)}.values()
                also = loss_streams | _streams_ahead(batch, gathered)
                losses = Losses(self.log, batch, require_unrevoked(batch, self.now(), *tokens, also=also))
                for each in gathered:
                    try:
                        results.append(self._apply(batch, losses, each, judged))
                    except (Refused, InvalidInput, Overtaken, NotNeeded) as error:
                        results.append(error)
                take_turn_at_caps(batch)
        except InDoubt as doubt:
            raise InDoubt(str(doubt), lambda: results if batch.was_committed() else ()) from None
        for head, root in judged:
            head.seq, head.hash = batch.snapshots[root].seq, batch.snapshots[root].hash
        return results

    def _root_for(self, command: c.Command) -> str | None:
        return command.run if _starts_a_tree(command) else self.trees.root_of(_joins(command))

    def _exists(self, run: str) -> bool:
        with suppress(NoLedger):
            return self.trees.root_of(run) is not None
        return False

    def _catch_up(self, requests: Sequence[Request]) -> None:
        """Only matching a transcript needs the very latest of a tree."""
        if runs := {request.command.run for request in requests if request.files.transcripts}:
            with suppress(NoLedger):  # a start among them may make it
                self.trees.catch_up(set(filter(None, map(self.trees.root_of, runs))))

    def _tree_for(self, request: Request, root: str | None) -> Tree | None:
        """Folding a long history here keeps the lock short."""
        return self.trees.recent(root).tree if root and not _starts_a_tree(request.command) else None

    def _steps(self, request: Request, tree: Tree | None, now: datetime) -> Steps:
        command = request.command
        try:
            return steps_for(request, tree, self._project, now)
        except (InvalidInput, Forbidden) as error:
            if _starts_a_tree(command) and not (command.key or request.who.token):  # before the store is created for it
                raise
            return error

    def _expenses(self, request: Request, tree: Tree | None) -> ExpenseReader | None:
        if not (tree and type(request.command) is c.Correct and may(request.who.token, c.Correct.op)):
            return None
        (reader := ExpenseReader(self.log, tree.name)).until(tree.seq)
        return reader

    def _apply(self, batch: Batch, losses: Losses, gathered: Gathered, judged: list[tuple[Head, str]]) -> Receipt:
        """Finds the command's tree, and refuses or repeats what need not be decided."""
        request, steps = gathered.request, gathered.steps
        command, who, _, head, if_needed, _ = request
        root = command.run if command.run in batch.snapshots else self.trees.root_of(command.run)
        exists = if_needed and root and type(command) is c.Start and batch.tree(root).tree
        if exists and (not who.token or may(who.token, "status", owns(who.token, exists))):
            raise NotNeeded  # even for a token that may start no run
        if who.token:
            joined = root or self.trees.root_of(_joins(command))
            authorise(who.token, command, batch.tree(joined).tree if joined else None, self.now())
        if head and root and losses.judge(root, request, head, self.now()):
            judged.append((head, root))
        if if_needed and root and (tree := batch.tree(root).tree) and not is_needed(request, tree):
            raise NotNeeded
        if type(command) is c.Release and root and losses.may_be_reissued(root, who):
            raise Refused(
                f"the store has lost history, so hold {command.hold!r} may now be another's; see `runtab status`"
            )
        if type(command) is c.Spend and (counted := losses.counted(command, root, who)) is not command:
            root = root if counted.run == command.run else counted.run
            command, request = counted, request._replace(command=counted)
            steps = steps if isinstance(steps, RuntabError) else [steps[0]._replace(command=counted)]
        if root and command.key and (first := batch.first_under_key(root, command.run, command.key)):
            receipt = self._repeat(batch, first, request, batch.tree(root).tree)
            self._tell(batch, root, request, self._events_from(first, command), is_recorded=False)
            return receipt
        if type(command) is c.Start:
            if root:
                raise Refused(f"run {command.run!r} already exists; choose another name")
            root = self.trees.root_of(command.parent) if command.parent else command.run
        if root is None:
            raise no_such_run(self.log, self.trees, _joins(command), who)
        if isinstance(steps, RuntabError):
            raise steps
        if type(command) is c.Start and (owner := _new_owner(steps)):
            require_counted(batch.caps.accounts, owner, command.label)
        receipt = self._decide(batch, root, request, steps, losses.era(root), gathered.expenses)
        if head and type(command) is c.Start:  # what was seen of an earlier run of that name no longer matters
            judged.append((head, root))
        return receipt

    def _decide(
        self,
        batch: Batch,
        root: str,
        request: Request,
        steps: list[PreparedCommand],
        era: str,
        reader: ExpenseReader | None,
    ) -> Receipt:
        """Decides and appends the command, after the readings and plans that come with it."""
        command, who, files, *_ = request
        tree, clock = batch.tree(root).tree, self.now()
        at, behind, remaining = clock, None, None
        if tree:
            has_files = files.read_as_of or files.transcripts or tree.transcripts or tree.plans
            if has_files and (files.cursor or files.read_as_of) and type(command) in (c.Check, c.Read):
                try:
                    steps = as_of_now(self.log, batch.snapshots[root], request, steps, self._project)
                except Overtaken:
                    self._tell(batch, root, request, (), is_recorded=False)
                    raise
            steps = [*plan_steps(request, tree), *steps] if type(command) is c.Check and request.files.plans else steps
            at = tree.time_at(clock)
            behind = clock if tree.is_far_ahead_of(clock) else None
        told: list[Event] = []
        for asked, inputs, _ in steps:
            step = ending_with(who.token, asked, tree, clock) if who.token and tree else asked
            freeze = None
            if tree and type(step) is c.Check:
                if tree.owner.first_use:
                    from ledger.engine.members import pass_on_grants

                    tree = pass_on_grants(batch, tree, behind or at)
                freeze = freeze_over(batch.caps.freezes, tree)
                inputs = _balances(batch, tree, behind or at) or None
                remaining = None if step.least_cost is None else money_left(tree, step.stage, at, inputs or ())
            seq = tree.seq + 1 if tree else 1
            expenses = None
            if tree and type(step) is c.Correct:
                batch.flush()  # what it corrects may be in this batch
                expenses = (reader or ExpenseReader(self.log, root)).until(tree.seq)
            events = decide(tree, step, at, inputs, era=era, expenses=expenses, freeze=freeze)
            if who.token and tree:
                require_room(who.token, tree, events)
            tree = append(batch, root, events, who.stamp(step.run, at, step, behind))
            told += events
            if asked is command:
                answered = events[0], seq
        self._tell(batch, root, request, told, is_recorded=True)
        receipt = answer(*answered, tree=tree)
        return receipt if remaining is None else receipt.model_copy(update={"remaining": remaining})

    def _tell(self, batch: Batch, root: str, request: Request, events: Iterable[Event], *, is_recorded: bool) -> None:
        """Fills in the request's details."""
        command, details = request.command, request.details
        if not details:
            return
        snapshot = batch.snapshots[root]
        tree = cast(Tree, snapshot.tree)
        details.update = moved(self.log, snapshot, request, is_recorded=is_recorded)
        if details.wants_summary:
            now = self.now()
            balances = _balances(batch, tree, now) if tree.stopped_by else ()
            freeze = freeze_over(batch.caps.freezes, tree) if tree.stopped_by else None
            details.summary = summary(tree, command.run, now, balances, freeze, request.who.role)
            details.words = [] if type(command) is c.Check else receipt_words(list(events))

    def _events_from(self, first: Line, command: c.Command) -> Iterator[Event]:
        """Those of a command that is repeated. A start's plan follows it as a command of its own."""
        yield first.record.data
        seq, has_plan = first.record.seq, type(command) is c.Start and command.plan
        for record, _, _ in self.log.lines(first.record.tree, after=seq):
            if isinstance(record.data, CommandEvent) and not (has_plan and record.seq == seq + 1):
                return
            yield record.data

    def _repeat(self, batch: Batch, first: Line, request: Request, tree: Tree | None) -> Receipt:
        (command, who, *_), event, seq = request, first.record.data, first.record.seq
        # A spend may be retried under a new token, but an ALLOW and its hold are for the one who asked.
        if who.token and isinstance(event, CheckDecided) and first.record.writer != who.writer:
            raise Forbidden(f"key {command.key!r} was used at seq {seq} with another token; use a new key")
        if not isinstance(event, CommandEvent) or not is_retry(who.token, command, event.command):
            raise Refused(f"key {command.key!r} was used at seq {seq} with other arguments; use a new key")
        if tree and isinstance(event, CheckDecided) and event.decision == "ALLOW":
            now, freeze = self.now(), freeze_over(batch.caps.freezes, tree)
            require_still_allowed(tree, event, seq, tree.time_at(now), _balances(batch, tree, now), freeze)
        return answer(event, seq, repeat=True, tree=tree)


def _as_given(request: Request) -> Request:
    token = request.who.token
    return request._replace(command=as_given_by(token, request.command)) if token else request


def _streams_ahead(batch: Batch, gathered: Sequence[Gathered]) -> set[str]:
    """What the commands will ask of the log, so that the query for their tokens can answer that too."""
    streams = set()
    for request, root, steps, *_ in gathered:
        if root and not batch.knows(root):
            streams.add(TREE + root)
        if key := request.command.key:
            streams.add(key_stream(request.command.run, key))
        for _, inputs, _ in steps if isinstance(steps, list) else ():
            if type(inputs) is Reading:
                streams |= {call_stream(charge_name(call.id, call.model, call.tokens.prompt)) for call in inputs.calls}
    return streams


def _balances(batch: Batch, tree: Tree, now: datetime) -> Balances:
    accounts = batch.caps.accounts
    return balances_of(accounts, covering(accounts, tree.owner), now) if accounts else ()


def _starts_a_tree(command: c.Command) -> bool:
    return type(command) is c.Start and command.parent is None


def _new_owner(steps: Steps) -> Owner | None:
    """Of the tree that a token's command starts."""
    inputs = None if isinstance(steps, RuntabError) or not steps else steps[0].inputs
    return inputs.owner if isinstance(inputs, StartInputs) else None


def _joins(command: c.Command) -> str:
    return command.parent if type(command) is c.Start and command.parent else command.run


def _as_started(start: PreparedCommand, now: datetime) -> Tree:
    """The tree that a start will make, for the commands that go with it."""
    return evolve(None, decide(None, start.command, now, start.inputs)[0], now)
