"""Imports a bundle: its histories are checked, then stored as they stand, and the caps are counted again.

A large one is stored in steps, between which other writers go on. Each step leaves a ledger that replays, with every
cap right for the trees that it has. Only a restore takes the history of access, and with it the tokens.
"""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from functools import cached_property
from itertools import chain, islice
from typing import BinaryIO

from ledger.audit.bundle import Bundle
from ledger.audit.replay import Audit
from ledger.common.errors import InvalidInput, Refused, StoreError
from ledger.engine.append import append_to_caps
from ledger.engine.counting import TreeCounter
from ledger.engine.tokens import adopt_tokens
from ledger.rules.access.events import ACCESS
from ledger.rules.budget.repeats import claims_cited, named_charges
from ledger.rules.caps.decide import Recount, decide
from ledger.rules.caps.events import CAPS
from ledger.store.batch import Batch, writing
from ledger.store.heads import Heads
from ledger.store.imports import Imported, import_rows, row_or_line
from ledger.store.lines import Line, Stamp, stated_hash, unseal
from ledger.store.log import PAGE, RUN, TREE, StoredEvent, StoredLog, only_trees, text_of
from ledger.store.repository import Repository
from ledger.store.tokens import insert_access

EVENTS_A_STEP = 10_000

Step = dict[str, int]  # the histories of one commit, each with how many of its events the store has


def import_bundle(
    log: StoredLog, file: BinaryIO, writer: str, clock: Callable[[], datetime], *, restore: bool = False
) -> tuple[int, int]:
    """Returns how many trees the bundle has, and how many of its events were new."""
    if not file.seekable():
        raise InvalidInput("a bundle is checked before it is loaded, so it must be a file, not a pipe")
    audit = (bundle := Bundle(file)).replay()
    if audit.findings:
        run, seq, problem = audit.findings[0]
        raise Refused(f"nothing was imported: {run!r} seq {seq}: {problem}; `runtab replay --bundle` shows the rest")
    with log.write_lock(create=True):
        pass
    if restore:  # so that tokens which this store already has are not mixed with the bundle's
        adopt_tokens(log, writer, clock())
    loader = _Loader(log, bundle, audit, writer, clock)
    try:
        while not all(map(loader.store, loader.plan(restore=restore))):
            pass  # another writer got in the way, and a new plan refuses what it must
    except (Refused, StoreError) as error:
        if loader.added:
            kind = Refused if isinstance(error, Refused) else StoreError
            raise kind(f"{loader.added:,} events were imported, in whole runs, but not the rest: {error}") from None
        if isinstance(error, Refused):
            raise Refused(f"nothing was imported: {error}") from None
        raise
    return audit.trees, loader.added


class _Loader:
    def __init__(
        self, log: StoredLog, bundle: Bundle, audit: Audit, writer: str, clock: Callable[[], datetime]
    ) -> None:
        self._log, self._bundle, self._audit, self._writer, self._clock = log, bundle, audit, writer, clock
        self._trees, self.added = Repository(log), 0

    def plan(self, *, restore: bool) -> list[Step]:
        """Whatever can be refused is refused here, before the first step."""
        stored, heads = self._log.heads(), self._audit.heads
        had = {name: stored.get(name, 0) for name in heads if restore or name != ACCESS}
        for name, seq in had.items():
            self._require_same(name, min(seq, heads[name].seq))
        new = {name: seq for name, seq in had.items() if seq < heads[name].seq}
        if taken := self._taken_runs(new):
            raise Refused(f"run {min(taken)!r} already exists, in {taken[min(taken)]!r}")
        self._require_cited(new, stored)
        if new.get(CAPS):  # these caps are in force, so their postings must come with the events that they are for
            return [new]
        # Older events of a tree must not stand beside a citation of its newer ones.
        cited = {other for _, _, other in self._audit.citations if new.get(other)}
        steps, events = [{name: new[name] for name in sorted(cited)}], 0
        for name in [name for name in only_trees(new) if name not in cited]:
            if events >= EVENTS_A_STEP:
                steps, events = [*steps, {}], 0
            steps[-1][name], events = new[name], events + heads[name].seq - new[name]
        # The caps and the tokens come last and whole: any part of either would let too much through.
        steps[-1] = {name: new[name] for name in (ACCESS, CAPS) if name in new} | steps[-1]
        return [step for step in steps if step]

    def store(self, step: Step) -> bool:
        """False, with nothing stored, if the step no longer fits the store."""
        log, heads, rest = self._log, self._audit.heads, self._events(step)
        events = chain(list(islice(rest, 2 * EVENTS_A_STEP)), rest)  # other writers get their turn while this is read
        caps = self._trees.caps.current()
        if (CAPS in step or caps.accounts or caps.freezes) and self._unposted(step):
            self._counter.prepare(self._clock)
        with writing(log, self._trees) as batch:
            last = {stream: row.originator_version for stream, row in log.last_rows(TREE + n for n in step).items()}
            if last != {TREE + name: seq for name, seq in step.items() if seq} or self._taken_runs(step):
                return False
            unposted, now = self._unposted(step), self._clock()
            batch.rows += import_rows(
                log, {name: Imported(now, seq + 1, heads[name].seq) for name, seq in step.items()}
            )
            while page := list(islice(events, PAGE)):
                self._insert(batch, page)
            batch.caps_seen = None  # they may be the bundle's by now
            if unposted and (batch.caps.accounts or batch.caps.freezes):
                inputs = self._counter.count(now := self._clock())
                recounted = decide(batch.caps.accounts, Recount(unposted), now, inputs)
                append_to_caps(batch, recounted, Stamp(CAPS, now, self._writer))
        self.added += sum(heads[name].seq - seq for name, seq in step.items())
        return True

    @cached_property
    def _counter(self) -> TreeCounter:
        return TreeCounter(self._log, lambda owner: True)  # the step may bring the caps

    @cached_property
    def _stored(self) -> Heads:
        return Heads(self._log)

    def _events(self, step: Step) -> Iterator[StoredEvent | Line]:
        for name, had in step.items():
            for seq, text in enumerate(islice(self._bundle.lines(name), had, None), had + 1):
                yield unseal(text) if name == ACCESS else row_or_line(name, seq, text)

    def _insert(self, batch: Batch, page: list[StoredEvent | Line]) -> None:
        charges = (charge for each in page if isinstance(each, Line) for charge in named_charges(each.record.data))
        batch.claims_on({charge.call for charge in charges if charge.call})  # one query, in place of one for each
        for each in page:
            if not isinstance(each, Line):
                batch.rows.append(each)
            elif each.record.tree == ACCESS:
                insert_access(self._log, batch, each)
            else:
                batch.insert(each)
        batch.flush()

    def _unposted(self, step: Step) -> dict[str, int]:
        """The caps' history will be the bundle's or the store's. What only the other has was never posted to it."""
        if CAPS not in step:
            return only_trees(step)
        posted = {name: head.seq for name, head in self._audit.heads.items()}
        return {name: posted.get(name, 0) for name, seq in self._stored.read().items() if seq > posted.get(name, 0)}

    def _require_same(self, name: str, seq: int) -> None:
        """The hashes are chained, so two histories that agree on their last common event agree on all before it."""
        if not seq or self._hash_at(name, seq) == self._log.hash_at(name, seq):
            return
        if name == ACCESS:
            raise Refused("this store has tokens of its own; restore into a new store")
        if name == CAPS:
            raise Refused(
                "this store's caps have a different history from the bundle's; "
                "export and import the runs one at a time, and they count under this store's caps"
            )
        raise Refused(f"{name!r} has a different history in this store, at or before {seq}")

    def _taken_runs(self, step: Step) -> dict[str, str]:
        """Those that the store has in another tree, each with that tree."""
        ours = {RUN + run: name for name in only_trees(step) for run in self._bundle.runs(name)}
        theirs = {stream: text_of(row).decode() for stream, row in self._log.last_rows(ours).items()}
        return {stream.removeprefix(RUN): tree for stream, tree in theirs.items() if tree != ours[stream]}

    def _require_cited(self, new: Step, stored: Mapping[str, int]) -> None:
        """Otherwise the store would hold two honest histories that replay finds at odds."""
        outside = stored.keys() - self._audit.heads.keys()  # the bundle's replay has checked the rest
        citing = {(name, seq) for name, seq, other in self._audit.citations if other in outside and name in new}
        lines = (
            unseal(text)
            for name in {name for name, _ in citing}
            for seq, text in enumerate(self._bundle.lines(name), 1)
            if seq > new[name] and (name, seq) in citing
        )
        cited = [each for line in lines for each in claims_cited(line.record.data).items()]
        made = self._log.call_claims(call for call, _ in cited)
        for call, claim in cited:
            if claim.tree in outside and claim not in made[call]:
                raise Refused(f"it shares calls with newer events of {claim.tree!r}; import that first")

    def _hash_at(self, name: str, seq: int) -> str:
        head = self._audit.heads[name]
        return head.hash if seq == head.seq else stated_hash(next(islice(self._bundle.lines(name), seq - 1, None)))
