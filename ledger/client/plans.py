"""The client's side of a followed plan: looking at its file."""

import os
from pathlib import Path

from ledger.common.text import path_as_text, path_from_text
from ledger.rules.budget.commands import AGENTS_OWN
from ledger.rules.budget.events import PlanCounts, PlanSource
from ledger.rules.budget.following import has_changed
from ledger.rules.budget.state import Tree
from ledger.system.environment import host_name, state_folder
from ledger.system.machine import machine_id
from ledger.system.side_files import SideFiles


def first_look(given: str) -> PlanCounts:
    """An agent's own list is followed through a file, which its runner keeps up to date."""
    lists = SideFiles(state_folder() / "plans", days=90)
    lists.prune()
    own = lists.folder / f"{os.urandom(12).hex()}.md"
    path = os.path.abspath(own if given == AGENTS_OWN else os.path.expanduser(path_from_text(given)))
    return _look(PlanSource(host_name(), path_as_text(path), machine_id(), given == AGENTS_OWN))


def changed_plans(tree: Tree) -> list[PlanCounts]:
    """Those on this machine that are no longer as the tree has them."""
    looks = map(_look, followed_here(tree))
    return [seen for seen in looks if has_changed(tree, seen)]


def followed_here(tree: Tree) -> list[PlanSource]:
    sources = [known.seen.source for known in tree.plans.values() if known.seen.source]
    return [each for each in sources if each.host == host_name() or (each.machine and each.machine == machine_id())]


def _look(source: PlanSource) -> PlanCounts:
    from ledger.config.plans.counting import look_at_plan  # a hook process pays for every import

    return look_at_plan(Path(path_from_text(source.path))).model_copy(update={"source": source})
