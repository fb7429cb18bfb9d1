"""Gathers what a command needs from outside the log. This is slow work, so it is done before the lock is taken."""

import os
import time
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from ledger.budget import commands as c
from ledger.budget.events import Reading, RecordedInputs, StartInputs, source_of
from ledger.budget.readings import changes_anything
from ledger.budget.state import Tree
from ledger.system.environment import host_name, seconds_from

READ_SECONDS = 10.0


class Step(NamedTuple):
    command: c.Command
    inputs: RecordedInputs = None


def steps_for(command: c.Command, tree: Tree | None, project: Path, now: datetime) -> list[Step]:
    """The command with its given, and before a check, each re-reading that has news."""
    # Each import waits until it is needed, because a hook process pays for every one.
    if isinstance(command, c.Spend):
        if not command.needs_price:
            return [Step(command)]
        from ledger.budget.calls import ObservedCall
        from ledger.pricing.prices import current_prices

        return [
            Step(command, current_prices(project).of(ObservedCall(command.model or "", now.isoformat(), command.used)))
        ]
    if isinstance(command, c.Check):
        return [*(_rereadings(tree, project) if tree and tree.transcripts else ()), Step(command)]
    if isinstance(command, c.Read) and tree:
        return [Step(command, _read(tree, transcript_path(command.transcript), project, _deadline()))]
    if isinstance(command, c.Plan | c.Progress) and command.file:
        from ledger.config.plans import count_plan

        return [Step(command, count_plan(Path(command.file).expanduser()))]
    if isinstance(command, c.ApplyPolicy) or (isinstance(command, c.Start) and command.parent is None):
        from ledger.config.settings import load_policy, load_settings, policy_file

        policy = load_policy(policy_file(command.policy, project))
        if isinstance(command, c.ApplyPolicy):
            return [Step(command, policy)]
        return [Step(command, StartInputs(settings=load_settings(project).budget_settings(), policy=policy))]
    return [Step(command)]


def overtaken(steps: list[Step], seen: Tree, tree: Tree) -> list[Step]:
    """The readings of transcripts that someone else has read since the tree was `seen`."""
    return [
        step
        for step in steps
        if isinstance(step.inputs, Reading)
        and tree.transcripts.get(step.inputs.source) != seen.transcripts.get(step.inputs.source)
    ]


def is_attached(tree: Tree, transcript: str) -> bool:
    return source_of(host_name(), transcript_path(transcript)) in tree.transcripts


def transcript_path(given: str) -> str:
    return os.path.realpath(os.path.expanduser(given))


def _rereadings(tree: Tree, project: Path) -> list[Step]:
    host, deadline = host_name(), _deadline()
    here = [transcript for transcript in tree.transcripts.values() if transcript.host == host]
    return [
        Step(c.Read(run=transcript.run, transcript=transcript.path, unit=transcript.unit), reading)
        for transcript in here
        if changes_anything(tree, reading := _read(tree, transcript.path, project, deadline))
    ]


def _read(tree: Tree, path: str, project: Path, deadline: float) -> Reading:
    from ledger.transcripts.scan import scan
    from ledger.transcripts.unrecorded import unrecorded

    known = tree.transcripts.get(source_of(host_name(), path))
    sessions, gaps = scan([Path(path)], deadline)
    calls, totals = unrecorded(tree.calls, sessions, project, known.unpriced if known else ())
    return Reading(host=host_name(), path=path, calls=tuple(calls), totals=totals, gaps=gaps)


def _deadline() -> float:
    return time.monotonic() + seconds_from("RUNTAB_READ_SECONDS", READ_SECONDS)
