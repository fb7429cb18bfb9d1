"""The client's side of a command: reading the files that it names."""

import os
from contextlib import suppress
from pathlib import Path

from ledger.client.plans import first_look
from ledger.common.errors import InvalidInput
from ledger.common.text import path_as_text, path_from_text
from ledger.engine.boundary import Caller, Files, Observation
from ledger.rules.budget import commands as c
from ledger.rules.budget.events import Reading
from ledger.rules.budget.gaps import UNREAD, Gap
from ledger.system.files import LARGEST_YAML, read_text
from ledger.system.machine import machine_id

LONG_READ_BYTES = 4_000_000
NOT_YET_READ = Gap(UNREAD, "", "its first reading has not finished; the next check goes on with it")


def named_files(command: c.Command) -> Files:
    if type(command) not in (c.Plan, c.Progress, c.Start, c.ApplyPolicy):
        return Files()
    try:
        if isinstance(command, c.Plan) and command.follow and command.file:
            return Files(plan=first_look(command.file))
        if isinstance(command, c.Plan | c.Progress) and command.file:
            from ledger.config.plans.counting import count_plan  # a hook process pays for every import

            path = Path(command.file).expanduser()
            if isinstance(command, c.Progress) or command.criteria is not None:
                return Files(plan=count_plan(path, with_spec=False))
            return Files(plan=count_plan(path, Path(spec).expanduser() if (spec := command.criteria_file) else None))
        if isinstance(command, c.Start | c.ApplyPolicy):
            policy = read_text(Path(command.policy).expanduser(), LARGEST_YAML) if command.policy else None
            return Files(first_look(command.plan) if isinstance(command, c.Start) and command.plan else None, policy)
    except InvalidInput as error:
        return Files(error=str(error))
    return Files()


def with_own_labels(start: c.Start, project: Path) -> c.Start:
    """The service reads only its own settings, and the labels say whose work this is."""
    from ledger.config.settings import load_settings

    labels = load_settings(project, only="labels").labels
    return start.model_copy(update={"label": labels | start.label}) if labels else start


def transcript_path(given: str) -> str:
    return path_as_text(os.path.realpath(os.path.expanduser(path_from_text(given))))


def placeholder(transcript: str, who: Caller) -> Observation | None:
    """What to record before a long first reading, so that the cost is unknown if the process does not outlast it."""
    path, machine = transcript_path(transcript), machine_id()
    if _size(Path(path_from_text(path))) < LONG_READ_BYTES:
        return None
    return Observation(Reading(host=who.host, machine=machine, path=path, gaps=(NOT_YET_READ,), user=who.user), [])


def _size(transcript: Path) -> int:
    """With its subagents' files."""
    folder = transcript if os.path.isdir(transcript) else os.path.splitext(transcript)[0]
    size = 0
    for file in [transcript, *(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)]:
        with suppress(OSError):  # the reading reports it
            size += file.stat().st_size
    return size
