"""Where a run keeps the task list of its agent."""

import re
from collections.abc import Iterable
from pathlib import Path

from ledger.client.plans import followed_here
from ledger.common.text import path_from_text
from ledger.views.summary import Followed

_OUR_FILE = re.compile(r".*/plans/[0-9a-f]{24}\.md")  # the path comes from the ledger, and gets overwritten


def list_file(plans: Iterable[Followed], lineage: Iterable[str]) -> Path | None:
    """That of a run, or else of its nearest ancestor that follows one."""
    here = (each for each in followed_here(plans) if each.is_agents_own and _OUR_FILE.fullmatch(each.path))
    files = {each.run: each.path for each in here}
    return next((Path(path_from_text(files[name])) for name in lineage if name in files), None)
