"""Runs a command: gather outside the lock; then, under it, catch up, look up the key, decide and append."""

import os
import pwd
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from decimal import localcontext
from pathlib import Path

from ledger.budget import commands as c
from ledger.budget.check import require_still_allowed
from ledger.budget.decide import decide
from ledger.budget.events import CheckDecided, CommandEvent
from ledger.budget.state import Tree
from ledger.common.errors import InvalidInput, NoLedger, Refused, RuntabError
from ledger.common.money import EXACT
from ledger.engine.inputs import Step, overtaken, steps_for
from ledger.store.batch import Batch, writing
from ledger.store.database import open_database
from ledger.store.lines import Line
from ledger.store.log import Log
from ledger.store.repository import Repository
from ledger.system.environment import host_name, project_folder, seconds_from, store_address
from ledger.views.answers import Receipt, answer
from ledger.views.status import Status, status

TIMEOUT = 15.0
READ_ATTEMPTS = 4
Gathered = list[Step] | InvalidInput


class Client:
    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        folder: Path | None = None,
        timeout: float | None = None,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self.project = project_folder(folder or Path.cwd())
        address = store_address(store, self.project)
        self.log = Log(open_database(address, timeout or seconds_from("RUNTAB_TIMEOUT", TIMEOUT)))
        self.trees = Repository(self.log)
        self.clock = clock
        self._writer = f"{_user_name()}@{host_name()}"

    @property
    def address(self) -> str:
        return self.log.database.address

    def now(self) -> datetime:
        return self.clock()

    def root_of(self, run: str) -> str:
        return self.trees.require_root(run)

    def close(self) -> None:
        self.log.database.close()

    def execute(self, command: c.Command) -> Receipt:
        creates = isinstance(command, c.Start) and command.parent is None
        with localcontext(EXACT):
            for attempts_left in reversed(range(READ_ATTEMPTS)):
                seen = None if creates else self._seen(command)
                steps = self._gather(command, seen)
                with writing(self.trees, self._writer, create=creates) as batch:
                    if attempts_left and _should_read_again(batch, command, steps, seen):
                        continue
                    return self._apply(batch, command, steps, seen)
        raise AssertionError("the last attempt always answers")

    def execute_together(self, spends: Sequence[c.Spend]) -> list[Receipt | RuntabError]:
        """Spends that share one commit. Each is answered or refused by itself."""
        results: list[Receipt | RuntabError] = []
        with localcontext(EXACT):
            gathered = [(spend, self._gather(spend, None, defer=True)) for spend in spends]
            with writing(self.trees, self._writer) as batch:
                for spend, steps in gathered:
                    try:
                        results.append(self._apply(batch, spend, steps, None))
                    except (Refused, InvalidInput) as error:
                        results.append(error)
        return results

    def tree(self, run: str) -> Tree:
        with localcontext(EXACT):
            root = self.trees.require_root(run)
            tree = self.trees.current(root).tree
            self.trees.snapshot_if_due(root)
        if tree is None:
            raise self.log.no_such_run(run)
        return tree

    def find_tree(self, run: str) -> Tree | None:
        try:
            return self.tree(run) if self.trees.root_of(run) else None
        except NoLedger:
            return None

    def status(self, run: str, at: int | datetime | None = None) -> Status:
        with localcontext(EXACT):
            if at is None:
                return status(self.tree(run), run, self.clock())
            root = self.trees.require_root(run)
            if isinstance(at, int):
                tree = self.trees.until(root, lambda record: record.seq <= at)
                if tree is None or tree.seq < at:
                    raise Refused(f"the history of {root!r} runs from seq 1 to {self.tree(run).seq}, and has no {at}")
                return status(tree, run, tree.at)
            tree = self.trees.until(root, lambda record: record.at <= at)
            if tree is None:
                raise Refused(f"{root!r} had not started at {at.isoformat()}")
            return status(tree, run, at)

    def _seen(self, command: c.Command) -> Tree | None:
        """The tree before the lock. Folding a long history here keeps the lock short."""
        root = self.trees.require_root(
            command.parent if isinstance(command, c.Start) and command.parent else command.run
        )
        tree = self.trees.recent(root).tree
        reads = isinstance(command, c.Read) or (tree and tree.transcripts and isinstance(command, c.Check))
        return self.trees.current(root).tree if reads else tree

    def _gather(self, command: c.Command, seen: Tree | None, *, defer: bool = False) -> Gathered:
        try:
            return steps_for(command, seen, self.project, self.clock())
        except InvalidInput as error:
            if command.key or defer:  # a retry gets its first answer, even if a file that it named is gone
                return error
            raise

    def _apply(self, batch: Batch, command: c.Command, steps: Gathered, seen: Tree | None) -> Receipt:
        root = command.run if command.run in batch.snapshots else self.trees.root_of(command.run)
        if root and command.key and (first := batch.first_under_key(root, command.run, command.key)):
            return self._repeat(first, command, batch.tree(root).tree)
        if isinstance(command, c.Start):
            if root:
                raise Refused(f"run {command.run!r} already exists; choose another name")
            root = seen.name if seen else command.run
        if root is None:
            raise self.log.no_such_run(command.run)
        if isinstance(steps, InvalidInput):
            raise steps
        tree = batch.tree(root).tree
        if seen and tree and len(steps) > 1:
            stale = overtaken(steps, seen, tree)
            steps = [step for step in steps if step not in stale]
        now = max(self.clock(), tree.at) if tree else self.clock()
        for step in steps:
            folded = batch.tree(root)
            events = decide(folded.tree, step.command, now, step.inputs)
            batch.add(root, step.command, events, now)
        return answer(events[0], folded.seq + 1)

    def _repeat(self, first: Line, command: c.Command, tree: Tree | None) -> Receipt:
        event, seq = first.record.data, first.record.seq
        if not isinstance(event, CommandEvent) or event.command.model_dump() != command.model_dump():
            raise Refused(f"key {command.key!r} was used at seq {seq} with other arguments; use a new key")
        if tree and isinstance(event, CheckDecided) and event.decision == "ALLOW":
            require_still_allowed(tree, event, seq, max(self.clock(), tree.at))
        return answer(event, seq, repeat=True)


def _should_read_again(batch: Batch, command: c.Command, steps: Gathered, seen: Tree | None) -> bool:
    """A reading that was overtaken may still be the newer one, so reading again comes before dropping it."""
    tree = seen and batch.tree(seen.name).tree
    if not seen or not tree or tree.transcripts is seen.transcripts or isinstance(steps, InvalidInput):
        return False
    newly_attached = isinstance(command, c.Check) and tree.transcripts.keys() - seen.transcripts.keys()
    return bool(newly_attached or overtaken(steps, seen, tree))


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # containers often run as a user with no name
        return str(os.getuid())
