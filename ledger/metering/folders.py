"""The folders in which the agents keep their transcripts."""

import os
from collections.abc import Iterator
from pathlib import Path

from ledger.agents import registry
from ledger.metering.scan import has_content


def usual_folders() -> list[Path]:
    """Whether or not they exist."""
    return [folder for agent in registry.AGENTS for folder in agent.folders()]


def folders_in_use() -> list[Path]:
    """One that this user may not read is kept, so that it shows as a gap."""
    in_use = (folder for folder in _existing() if has_content(folder) or not os.access(folder, os.R_OK))
    return list(dict.fromkeys(folder.resolve() for folder in in_use))


def _existing() -> Iterator[Path]:
    for agent in registry.AGENTS:
        for folder in filter(os.path.isdir, agent.folders()):
            is_searched = agent.transcripts_within and os.access(folder, os.R_OK)
            yield from sorted(folder.glob(agent.transcripts_within)) if is_searched else [folder]
