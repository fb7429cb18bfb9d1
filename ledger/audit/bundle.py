"""Bundles: stored events, byte for byte, one a line, each tree's together and in order."""

from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

import msgspec

from ledger.audit.chain import Mark, Stored
from ledger.audit.replay import Histories, replay
from ledger.common.errors import InvalidInput, Refused, TooLarge
from ledger.rules.budget.events import RunStarted
from ledger.rules.budget.repeats import Claim, claims_cited
from ledger.rules.caps.accounts import covering
from ledger.rules.caps.events import CAPS, CapsRecounted
from ledger.rules.caps.rules import before_counting
from ledger.store.batch import Batch, writing
from ledger.store.census import Census
from ledger.store.lines import Stamp, stated_hash, unseal
from ledger.store.log import PAGE, RUN, Log, StoredLog, text_of
from ledger.store.repository import Repository

LONGEST_LINE = 256 * 1024 * 1024
LARGEST_SENT = 4 * 1024**3
MOST_STRAY_LINES = 10_000


class _Owner(msgspec.Struct):
    """Whose event a line is. Only its top-level keys say so: deeper ones may be a user's labels."""

    tree: str
    run: str | None = None


_OWNER = msgspec.json.Decoder(_Owner)
_WHAT = "a bundle is what `runtab export` writes"


def export(log: Log, heads: Mapping[str, int | None], file: BinaryIO) -> int:
    events = 0
    for row in (row for tree, seq in heads.items() for row in log.rows(tree, until=seq)):
        file.write(text_of(row) + b"\n")
        events += 1
    return events


def bundled_histories(file: BinaryIO) -> Histories:
    for tree, lines in groupby(_lines(file), key=lambda line: line[0].tree):
        yield tree, (Stored(text) for _, text in lines)


def copy_to_send(file: BinaryIO, copy: BinaryIO) -> None:
    for _, text in _lines(file):
        copy.write(text + b"\n")
        if copy.tell() > LARGEST_SENT:
            raise TooLarge(f"the service takes a bundle of at most {LARGEST_SENT // 1024**3} GiB")


def trees_with_run(path: Path, run: str) -> set[str]:
    """There is one in an honest bundle. In another, the first to claim the run must not hide the rest."""
    if not path.is_file():
        raise InvalidInput("a bundle is read twice to find a run, so it must be a file, not a pipe")
    with open(path, "rb") as file:
        trees = {owner.tree for owner, _ in _lines(file) if run in (owner.tree, owner.run)}
    if not trees:
        raise Refused(f"there is no run {run!r} in {path}")
    return trees


def _lines(file: BinaryIO) -> Iterator[tuple[_Owner, bytes]]:
    """Each line with its owner. A line too damaged to say is taken for that of the one before."""
    owner = nobody = _Owner("(unknown)")
    stray = 0  # lines since the last event
    while line := file.readline(LONGEST_LINE + 1):
        if len(line) > LONGEST_LINE:
            raise TooLarge(f"a line of a bundle is at most {LONGEST_LINE // 1024**2} MiB")
        text = line.removeprefix(BOM_UTF8).strip()
        try:
            owner, stray = _OWNER.decode(text), 0
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            if (stray := stray + 1) > MOST_STRAY_LINES:
                raise InvalidInput(f"over {MOST_STRAY_LINES:,} lines in a row are not events; {_WHAT}") from None
        if text:
            yield owner, text
    if owner is nobody:
        raise InvalidInput(f"the file has no events; {_WHAT}")


def import_bundle(log: StoredLog, file: BinaryIO, writer: str, clock: Callable[[], datetime]) -> tuple[int, int]:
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
        before = log.heads()
        log.database.admit_old_events()
        for tree, history in bundled_histories(file):
            for text in _beyond_the_store(log, tree, audit.heads[tree], history):
                line = unseal(text)
                if isinstance(line.record.data, RunStarted) and (owner := log.claim(RUN + line.record.run)):
                    raise Refused(f"nothing was imported: run {line.record.run!r} already exists, in {owner!r}")
                batch.insert(line)
                cited += claims_cited(line.record.data).items()
                added += 1
                if len(batch.rows) >= PAGE:
                    batch.flush()
        batch.flush()
        _require_cited(log, cited, before.keys() | audit.heads.keys())
        if batch.caps.seq:
            log.database.bar_old_writers()
            _recount(log, batch, _unposted(before, audit.heads), writer, clock())
    return audit.trees, added


def _require_cited(log: StoredLog, cited: list[tuple[str, Claim]], trees: Collection[str]) -> None:
    """Otherwise the store would hold two honest histories that replay finds at odds."""
    made = log.call_claims(call for call, _ in cited)
    for call, claim in cited:
        if claim.tree in trees and claim not in made[call]:
            raise Refused(
                f"nothing was imported: it shares calls with newer events of {claim.tree!r}; import that first"
            )


def _unposted(store: Mapping[str, int], bundle: Mapping[str, Mark]) -> dict[str, int]:
    """The caps' history is now the bundle's or the store's. What only the other one had was never posted to it."""
    ours, theirs = dict(store), {name: mark.seq for name, mark in bundle.items()}
    posted, other = (theirs, ours) if theirs.get(CAPS, 0) > ours.get(CAPS, 0) else (ours, theirs)
    return {name: posted.get(name, 0) for name, seq in other.items() if seq > posted.get(name, 0)}


def _recount(log: Log, batch: Batch, unposted: dict[str, int], writer: str, now: datetime) -> None:
    accounts = batch.caps.accounts
    if accounts and unposted:
        census = Census(log, lambda owner: bool(covering(accounts, owner)))
        heads = census.take(now)
        opening = census.opening(before_counting(accounts, None, now), now)
        batch.add_to_caps(CapsRecounted(heads=heads, opening=opening, unposted=unposted), Stamp(CAPS, now, writer))


def _beyond_the_store(log: Log, tree: str, head: Mark, history: Iterable[Stored]) -> Iterator[bytes]:
    """The hashes are chained, so two histories that agree on their last common event agree on all before it."""
    last = log.row(tree)
    common = min(last.originator_version, head.seq) if last else 0
    for seq, stored in enumerate(history, 1):
        if seq > common:
            yield stored.text
        elif seq == common and stated_hash(stored.text) != log.hash_at(tree, seq):
            if tree == CAPS:
                raise Refused(
                    "nothing was imported: this store's caps have a different history from the bundle's; "
                    "export and import the runs one at a time, and they count under this store's caps"
                )
            raise Refused(f"nothing was imported: {tree!r} has a different history in this store, at or before {seq}")
