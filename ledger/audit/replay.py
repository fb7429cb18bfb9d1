"""Replay: check every hash, decide every command again from the log alone, and compare."""

from collections.abc import Callable, Iterable, Mapping
from decimal import localcontext
from typing import NamedTuple

from ledger.audit.caps_replay import CapsReplay, TreePostings
from ledger.audit.chain import Chain, Finding, Mark, Stored
from ledger.audit.citations import Citations
from ledger.audit.tree_replay import TreeReplay
from ledger.caps.events import CAPS
from ledger.common.money import EXACT
from ledger.store.log import Log, text_of
from ledger.views.interventions import Intervention

Histories = Iterable[tuple[str, Iterable[Stored]]]


class Audit(NamedTuple):
    findings: list[Finding]
    heads: dict[str, Mark]
    matched: dict[str, int]  # the trees that extend the checkpoint, and up to which seq it vouches for them
    events: int
    stated: int  # figures whose proof is in histories that were not replayed
    interventions: list[Intervention]  # oldest first

    @property
    def trees(self) -> int:
        return len(self.heads.keys() - {CAPS})


def stored_histories(log: Log, heads: Mapping[str, int | None]) -> Histories:
    """Each up to its seq in `heads`, so that caps and trees agree even while runners write."""
    for tree, seq in heads.items():
        yield tree, (Stored(text_of(row), row.originator_version, row.topic) for row in log.rows(tree, until=seq))


def replay(
    histories: Histories, checkpoint: Mapping[str, Mark] | None = None, tick: Callable[[int], None] | None = None
) -> Audit:
    """`tick` is told of each thousand events done."""
    marks, events, stated = checkpoint or {}, 0, 0
    findings: list[Finding] = []
    interventions: list[Intervention] = []
    heads: dict[str, Mark] = {}
    owners: dict[str, str] = {}
    caps, citations = CapsReplay(marks.get(CAPS)), Citations()
    with localcontext(EXACT):
        for name, history in histories:
            postings = TreePostings(caps, name)
            chain: Chain = caps if name == CAPS else TreeReplay(name, marks.get(name), owners, citations, postings)
            if name in heads:
                chain.find(1, "the tree's events are not all together")
            elif name == CAPS and heads:
                chain.find(1, "the caps' events must come before those of any tree")
            for stored in history:
                chain.take(stored)
                events += 1
                if tick and not events % 1000:
                    tick(1000)
            chain.finish()
            interventions += chain.interventions
            findings += [] if chain is caps else chain.findings
            heads[name], stated = Mark(chain.seq, chain.hash), stated + postings.taken_as_stated
        caps.conclude()
    findings += caps.findings
    for name in marks.keys() - heads.keys():
        findings.append(Finding(name, 1, f"the checkpoint has {marks[name].seq} events of this run, but it is missing"))
    for name, seq, other in citations.false_ones(heads):
        findings.append(Finding(name, seq, f"it says that {other!r} had counted its calls, but it had not"))
    faulty = {finding.run for finding in findings}
    matched = {name: marks[name].seq for name in heads if name in marks and name not in faulty}
    interventions.sort(key=lambda made: made.at)
    return Audit(findings, heads, matched, events, stated + citations.taken_as_stated(heads), interventions)
