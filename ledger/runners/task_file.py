"""Where a run keeps the task list of its agent."""

import re
from pathlib import Path

from ledger.client.plans import followed_here
from ledger.common.text import path_from_text
from ledger.rules.budget.state import Tree

_OUR_FILE = re.compile(r".*/plans/[0-9a-f]{24}\.md")  # the path comes from the ledger, and gets overwritten


def list_file(tree: Tree, run: str) -> Path | None:
    """That of the run, or else of its nearest ancestor that follows one."""
    here = [each for each in followed_here(tree) if each.is_agents_own and _OUR_FILE.fullmatch(each.path)]
    files = {
        known.run: source.path for known in tree.plans.values() if (source := known.seen.source) in here and source
    }
    name: str | None = run
    while name and name not in files:
        name = tree.runs[name].parent
    return Path(path_from_text(files[name])) if name else None
