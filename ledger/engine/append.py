"""Appends a command's events to a batch, with what the rules say follows from them in other histories."""

from collections.abc import Iterable
from datetime import datetime

from ledger.common.errors import Refused
from ledger.engine.boundary import Caller
from ledger.rules.budget.commands import Command
from ledger.rules.budget.decide import decide
from ledger.rules.budget.events import Event, RecordedInputs
from ledger.rules.budget.repeats import citing, named_charges
from ledger.rules.budget.state import Tree
from ledger.rules.caps.commands import CapCommand, FreezeCommand
from ledger.rules.caps.decide import carried, posted
from ledger.rules.caps.events import CAPS, CapPosted
from ledger.rules.caps.postings import is_posted
from ledger.store.batch import Batch
from ledger.store.lines import Line, Stamp


def append(batch: Batch, root: str, events: Iterable[Event], stamp: Stamp) -> Tree:
    """Returns the tree as the events leave it."""
    tree = batch.tree(root).tree
    for event in events:
        if charges := named_charges(event):
            event = citing(event, root, batch.claims_on([charge.call for charge in charges if charge.call]))
        before, (record, tree) = tree, batch.add(root, event, stamp)
        if before and is_posted(event) and (posting := posted(batch.caps.accounts, record, before, tree)):
            append_to_caps(batch, posting, Stamp(CAPS, record.when, record.writer))
    assert tree
    return tree


def append_to_caps(batch: Batch, event: Event, stamp: Stamp) -> Line:
    if carry := carried(batch.caps.accounts, batch.caps.freezes, batch.caps.seq + 1, stamp.at):
        batch.add_to_caps(carry, stamp)
    return batch.add_to_caps(event, stamp)


def first_try(batch: Batch, command: CapCommand | FreezeCommand) -> Line | None:
    """The event of the caps' history that this command already has under its key."""
    first = batch.first_under_key(CAPS, CAPS, command.key) if command.key else None
    if first and getattr(first.record.data, "command", None) != command:
        raise Refused(f"key {command.key!r} was used with other arguments; use a new key")
    return first


def take_turn_at_caps(batch: Batch) -> None:
    """The last step of a batch that runs beside others. Their postings changed no allowance that it saw."""
    for record, _, _ in batch.lock_caps():
        if type(record.data) is CapPosted:
            append_to_caps(batch, record.data, Stamp(CAPS, record.at, record.writer))


def record(
    batch: Batch, root: str, command: Command, who: Caller, now: datetime, inputs: RecordedInputs = None
) -> Tree:
    """Decides and appends a command that the ledger gives itself, which passes no guard."""
    tree = batch.tree(root).tree
    at, behind = (tree.time_at(now), now if tree.is_far_ahead_of(now) else None) if tree else (now, None)
    return append(batch, root, decide(tree, command, at, inputs), who.stamp(command.run, at, command, behind))
