"""What reports call the agent that made a call."""

from collections.abc import Mapping

MAIN, UNNAMED = "main", "subagent"


def agent_type(subagent: str | None, types: Mapping[str, str], said: str | None = None) -> str:
    """A transcript's word comes before what a spend `said`, since a header may say only `custom`."""
    return types.get(subagent or "") or said or (UNNAMED if subagent else MAIN)
