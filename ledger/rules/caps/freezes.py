"""A freeze blocks every check of the trees that it covers, until it is lifted. It is part of the caps' history."""

import shlex
from datetime import datetime

from ledger.common.errors import Outdated, Refused
from ledger.rules.budget.events import Event
from ledger.rules.budget.freeze import Freeze, Freezes
from ledger.rules.budget.state import Tree
from ledger.rules.caps import commands as c
from ledger.rules.caps import events as e


def freeze_over(freezes: Freezes, tree: Tree) -> Freeze | None:
    """The oldest, if several cover it."""
    for freeze in freezes:
        if _covers(freeze, tree):
            return freeze
    return None


def _covers(freeze: Freeze, tree: Tree) -> bool:
    """A tree is frozen whole, since an agent in one of its runs can check as any other."""
    owner = tree.owner
    if freeze.user not in (None, owner.user) or (freeze.run and freeze.run not in tree.runs):
        return False
    # A member's agent holds their key, and could go on under another value of a label that they may choose.
    wanted = {pair for pair in freeze.labels.items() if not (owner.is_member and pair[0] in owner.chosen)}
    return wanted <= owner.labels.items() or any(wanted <= run.labels.items() for run in tree.runs.values())


def freeze_like(freezes: Freezes, command: c.FreezeCommand) -> Freeze | None:
    """A freeze is known by its filters."""
    filters = command.run, command.label, command.user
    return next((each for each in freezes if (each.run, each.labels, each.user) == filters), None)


def decide_freeze(
    freezes: Freezes, command: c.FreezeCommand, now: datetime, writer: str, heads: dict[str, int]
) -> e.FreezeEvent:
    if isinstance(command, c.SetFreeze):
        freeze = Freeze(now, writer, command.reason, command.run, command.label, command.user)
        return e.FreezeSet(command=command, heads=heads, freeze=freeze)
    assert isinstance(command, c.LiftFreeze)
    if lifted := freeze_like(freezes, command):
        if command.was not in (None, lifted.at):
            raise Outdated(f"nothing was lifted, because {lifted.by} has frozen {lifted.scope} anew: {lifted.reason}")
        return e.FreezeLifted(command=command, heads=heads, freeze=lifted)
    if not freezes:
        raise Refused("nothing is frozen")
    raise Refused(f"no freeze has just those filters; those in force end with: {'; '.join(map(lifting, freezes))}")


def evolve_freezes(freezes: Freezes, event: Event) -> Freezes:
    if type(event) is e.FreezeSet or type(event) is e.FreezeLifted:
        old = freeze_like(freezes, event.command)
        others = tuple(each for each in freezes if each is not old)
        return (*others, event.freeze) if type(event) is e.FreezeSet else others
    return event.freezes if type(event) is e.CapsCarried else freezes


def lifting(freeze: Freeze) -> str:
    """The command that lifts it."""
    words = [word for name, value in freeze.labels.items() for word in ("--label", f"{name}={value}")]
    words += [*(["--user", freeze.user] if freeze.user else []), "--reason", "WHY"]
    if run := freeze.run:
        words = [*words, "--", run] if run.startswith("-") else [run, *words]
    return shlex.join(["runtab", "unfreeze", *words])
