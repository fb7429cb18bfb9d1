"""The client's side of a command: reading the files that it names, and the transcripts of its tree."""

import os
import time
from pathlib import Path

from ledger.budget import commands as c
from ledger.budget.events import Reading, source_of
from ledger.budget.state import Tree
from ledger.common.errors import InvalidInput
from ledger.common.text import path_as_text, path_from_text
from ledger.engine.boundary import Caller, Files, Observation
from ledger.system.environment import host_name, seconds_from
from ledger.system.files import LARGEST_YAML, read_text

READ_SECONDS = 10.0


def named_files(command: c.Command) -> Files:
    try:
        if isinstance(command, c.Plan | c.Progress) and command.file:
            from ledger.config.plans import count_plan  # a hook process pays for every import

            path = Path(command.file).expanduser()
            if isinstance(command, c.Progress) or command.criteria is not None:
                return Files(plan=count_plan(path, with_spec=False))
            return Files(plan=count_plan(path, Path(spec).expanduser() if (spec := command.criteria_file) else None))
        if isinstance(command, c.Start | c.ApplyPolicy) and command.policy:
            return Files(policy=read_text(Path(command.policy).expanduser(), LARGEST_YAML))
    except InvalidInput as error:
        return Files(error=str(error))
    return Files()


def with_own_labels(start: c.Start, project: Path) -> c.Start:
    """The service reads only its own settings, and the labels say whose work this is."""
    from ledger.config.settings import load_settings

    labels = load_settings(project, only="labels").labels
    return start.model_copy(update={"label": labels | start.label}) if labels else start


def transcripts(command: c.Read | c.Check, tree: Tree, who: Caller) -> list[Observation]:
    deadline = time.monotonic() + seconds_from("RUNTAB_READ_SECONDS", READ_SECONDS)
    if isinstance(command, c.Read):
        return [_observe(tree, transcript_path(command.transcript), who, deadline)]
    here = [known for known in tree.transcripts.values() if known.host == who.host]
    looks = [(known, _observe(tree, known.path, who, deadline)) for known in here]
    # Another user's private transcript is left to that user's checks.
    return [seen for known, seen in looks if seen.reading.user or known.user == who.user]


def is_attached(tree: Tree, transcript: str) -> bool:
    return source_of(host_name(), transcript_path(transcript)) in tree.transcripts


def transcript_path(given: str) -> str:
    return path_as_text(os.path.realpath(os.path.expanduser(path_from_text(given))))


def _observe(tree: Tree, path: str, who: Caller, deadline: float) -> Observation:
    from ledger.transcripts.covered import beyond_the_gateway
    from ledger.transcripts.scan import scan
    from ledger.transcripts.unrecorded import trimmed

    found = beyond_the_gateway(scan([Path(path_from_text(path))], deadline), tree)
    reading = Reading(
        host=who.host,
        path=path,
        gaps=found.gaps,
        extents=found.extents,
        deleted=found.deleted,
        finished=found.finished,
        user=None if found.denied else who.user,
    )
    return Observation(reading, [trimmed(tree.calls, session) for session in found.sessions])
