"""Imports a bundle: its histories are checked, then stored as they stand, and the caps are counted again.

Only a restore takes the history of access, and with it the tokens.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import datetime
from typing import BinaryIO

from ledger.audit.bundle import bundled_histories
from ledger.audit.chain import ChainHead, RawEvent
from ledger.audit.replay import replay
from ledger.common.errors import InvalidInput, Refused
from ledger.engine.caps import recount
from ledger.rules.access.events import ACCESS
from ledger.rules.budget.events import RunStarted
from ledger.rules.budget.repeats import Claim, claims_cited
from ledger.rules.caps.decide import Recount
from ledger.rules.caps.events import CAPS
from ledger.store.batch import writing
from ledger.store.imports import Imported, import_row
from ledger.store.lines import Stamp, stated_hash, unseal
from ledger.store.log import PAGE, RUN, Log, StoredLog, only_trees
from ledger.store.repository import Repository
from ledger.store.tokens import adopt, insert_access


def import_bundle(
    log: StoredLog, file: BinaryIO, writer: str, clock: Callable[[], datetime], *, restore: bool = False
) -> tuple[int, int]:
    """Load a bundle whole or not at all. Returns how many trees it has, and how many of its events were new."""
    if not file.seekable():
        raise InvalidInput("a bundle is checked before it is loaded, so it must be a file, not a pipe")
    audit = replay(bundled_histories(file))
    if audit.findings:
        run, seq, problem = audit.findings[0]
        raise Refused(f"nothing was imported: {run!r} seq {seq}: {problem}; `runtab replay --bundle` shows the rest")
    file.seek(0)
    added = 0
    cited: list[tuple[str, Claim]] = []
    with writing(log, Repository(log), create=True) as batch:
        if restore:  # so that tokens which this store already has are not mixed with the bundle's
            adopt(log, batch, Stamp(ACCESS, clock(), writer))
        before, now = log.heads(), clock()
        for tree, history in bundled_histories(file):
            if tree == ACCESS and not restore:
                continue
            if (first := before.get(tree, 0) + 1) <= (last := audit.heads[tree].seq):
                batch.rows.append(import_row(log, tree, Imported(now, first, last)))
            for text in _beyond_the_store(log, tree, audit.heads[tree], history):
                line = unseal(text)
                if isinstance(line.record.data, RunStarted) and (owner := log.claim(RUN + line.record.run)):
                    raise Refused(f"nothing was imported: run {line.record.run!r} already exists, in {owner!r}")
                if tree == ACCESS:
                    insert_access(log, batch, line)
                else:
                    batch.insert(line)
                cited += claims_cited(line.record.data).items()
                added += 1
                if len(batch.rows) >= PAGE:
                    batch.flush()
        batch.flush()
        _require_cited(log, cited, before.keys() | audit.heads.keys())
        if (batch.caps.accounts or batch.caps.freezes) and (unposted := _unposted(before, audit.heads)):
            recount(log, batch, Recount(unposted), Stamp(CAPS, clock(), writer))
    return audit.trees, added


def _require_cited(log: StoredLog, cited: list[tuple[str, Claim]], trees: Collection[str]) -> None:
    """Otherwise the store would hold two honest histories that replay finds at odds."""
    made = log.call_claims(call for call, _ in cited)
    for call, claim in cited:
        if claim.tree in trees and claim not in made[call]:
            raise Refused(
                f"nothing was imported: it shares calls with newer events of {claim.tree!r}; import that first"
            )


def _unposted(store: Mapping[str, int], bundle: Mapping[str, ChainHead]) -> dict[str, int]:
    """The caps' history is now the bundle's or the store's. What only the other one had was never posted to it."""
    ours, theirs = dict(store), {name: mark.seq for name, mark in bundle.items()}
    posted, other = (theirs, ours) if theirs.get(CAPS, 0) > ours.get(CAPS, 0) else (ours, theirs)
    return {name: posted.get(name, 0) for name, seq in only_trees(other).items() if seq > posted.get(name, 0)}


def _beyond_the_store(log: Log, tree: str, head: ChainHead, history: Iterable[RawEvent]) -> Iterator[bytes]:
    """The hashes are chained, so two histories that agree on their last common event agree on all before it."""
    last = log.row(tree)
    common = min(last.originator_version, head.seq) if last else 0
    for seq, stored in enumerate(history, 1):
        if seq > common:
            yield stored.text
        elif seq == common and stated_hash(stored.text) != log.hash_at(tree, seq):
            if tree == ACCESS:
                raise Refused("nothing was imported: this store has tokens of its own; restore into a new store")
            if tree == CAPS:
                raise Refused(
                    "nothing was imported: this store's caps have a different history from the bundle's; "
                    "export and import the runs one at a time, and they count under this store's caps"
                )
            raise Refused(f"nothing was imported: {tree!r} has a different history in this store, at or before {seq}")
