"""Replay: check every hash, decide every command again from the log alone, and compare."""

from collections.abc import Callable, Iterable, Mapping
from decimal import localcontext
from itertools import starmap
from typing import NamedTuple

from ledger.audit.access_replay import AccessReplay
from ledger.audit.caps_replay import CapsReplay, TreePostings
from ledger.audit.chain import Chain, ChainHead, Finding, RawEvent
from ledger.audit.citations import Citations
from ledger.audit.tree_replay import TreeReplay
from ledger.common.money import EXACT
from ledger.rules.access.events import ACCESS
from ledger.rules.access.tokens import Token
from ledger.rules.caps.events import CAPS
from ledger.rules.caps.openings import Opening
from ledger.store.log import NOT_TREES, Log, only_trees
from ledger.views.interventions import Intervention
from ledger.views.token_changes import TokenChange

Histories = Iterable[tuple[str, Iterable[RawEvent]]]
Tick = Callable[[int], None] | None  # is told how many more events are done


class Audit(NamedTuple):
    findings: list[Finding]
    heads: dict[str, ChainHead]
    matched: dict[str, int]  # the trees that extend the checkpoint, and up to which seq it vouches for them
    events: int
    stated: int  # figures whose proof is in histories that were not replayed
    interventions: list[Intervention]  # oldest first
    token_changes: list[TokenChange]
    tokens: dict[str, Token | None]  # as the history of access leaves them
    citations: set[tuple[str, int, str]]  # as `Citations.places` gives them

    @property
    def trees(self) -> int:
        return len(only_trees(self.heads))


class Replayed(NamedTuple):
    """What one tree's history showed, and what the checks across trees need of it."""

    name: str
    head: ChainHead
    events: int
    findings: list[Finding]
    interventions: list[Intervention]
    runs: list[str]
    citations: Citations
    openings: dict[int, Opening]
    stated: int


class Replay:
    """Access and the caps come first. Then trees can be replayed at once, as long as they are added in order."""

    def __init__(self, checkpoint: Mapping[str, ChainHead] | None = None) -> None:
        self._marks = checkpoint or {}
        self._caps, self._citations = CapsReplay(self._marks.get(CAPS)), Citations()
        self._access = AccessReplay(self._marks.get(ACCESS))
        self._findings: list[Finding] = []
        self._interventions: list[Intervention] = []
        self._heads: dict[str, ChainHead] = {}
        self._owners: dict[str, str] = {}
        self._events = self._stated = 0

    def take(self, name: str, history: Iterable[RawEvent], tick: Tick = None) -> None:
        if name not in NOT_TREES:
            return self.add(self.tree(name, history, tick))
        chain = self._caps if name == CAPS else self._access
        self._events += self._follow(chain, history, tick)
        self._interventions += chain.interventions
        self._heads[name] = ChainHead(chain.seq, chain.hash)

    def tree(self, name: str, history: Iterable[RawEvent], tick: Tick = None) -> Replayed:
        """Changes nothing here, so another process can do it."""
        citations, postings = Citations(), TreePostings(self._caps, name)
        chain = TreeReplay(name, self._marks.get(name), self._owners, citations, postings)
        events = self._follow(chain, history, tick)
        shown = ChainHead(chain.seq, chain.hash), events, chain.findings, chain.interventions
        return Replayed(name, *shown, chain.runs, citations, postings.openings, postings.taken_as_stated)

    def shares_a_run(self, tree: Replayed) -> bool:
        return any(run in self._owners for run in tree.runs)

    def add(self, tree: Replayed) -> None:
        self._heads[tree.name] = tree.head
        self._events += tree.events
        self._stated += tree.stated
        self._findings += tree.findings
        self._interventions += tree.interventions
        for run in tree.runs:
            self._owners.setdefault(run, tree.name)
        self._citations.add(tree.citations)
        with localcontext(EXACT):
            self._caps.add_tree(tree.name, tree.openings)

    def conclude(self) -> Audit:
        marks, heads = self._marks, self._heads
        self._caps.conclude()
        findings = self._findings + self._caps.findings + self._access.findings
        for name in sorted(marks.keys() - heads.keys()):
            missing = f"the checkpoint has {marks[name].seq} events of this run, but it is missing"
            findings.append(Finding(name, 1, missing))
        for name, seq, other in self._citations.false_ones(heads):
            findings.append(Finding(name, seq, f"it says that {other!r} had counted its calls, but it had not"))
        faulty = {finding.run for finding in findings}
        matched = {name: marks[name].seq for name in heads if name in marks and name not in faulty}
        stated = self._stated + self._citations.taken_as_stated(heads)
        made, access = sorted(self._interventions, key=lambda each: each.at), self._access
        cited = self._citations.places()
        return Audit(findings, heads, matched, self._events, stated, made, access.changes, access.tokens, cited)

    def _follow(self, chain: Chain, history: Iterable[RawEvent], tick: Tick) -> int:
        if chain.name in self._heads:
            chain.find(1, "the tree's events are not all together")
        elif chain.name == CAPS and only_trees(self._heads):
            chain.find(1, "the caps' events must come before those of any tree")
        events = 0
        with localcontext(EXACT):
            for taken in chain.follow(history):
                events += taken
                if tick:
                    tick(taken)
            chain.finish()
        return events


def stored_history(log: Log, tree: str, until: int | None) -> Iterable[RawEvent]:
    return starmap(RawEvent, log.raw(tree, until))


def stored_histories(log: Log, heads: Mapping[str, int | None]) -> Histories:
    """Each up to its seq in `heads`, so that caps and trees agree even while runners write."""
    return ((tree, stored_history(log, tree, seq)) for tree, seq in heads.items())


def replay(histories: Histories, checkpoint: Mapping[str, ChainHead] | None = None, tick: Tick = None) -> Audit:
    """In this process."""
    whole = Replay(checkpoint)
    for name, history in histories:
        whole.take(name, history, tick)
    return whole.conclude()
