"""The client's side of a followed plan: looking at its file."""

import os
from collections.abc import Iterable
from pathlib import Path

from ledger.common.text import path_as_text, path_from_text
from ledger.engine.boundary import is_here
from ledger.rules.budget.commands import AGENTS_OWN
from ledger.rules.budget.events import PlanCounts, PlanSource
from ledger.system.environment import host_name, state_folder
from ledger.system.machine import machine_id
from ledger.system.side_files import SideFiles
from ledger.views.summary import Followed, digest_of


def first_look(given: str) -> PlanCounts:
    """An agent's own list is followed through a file, which its runner keeps up to date."""
    lists = SideFiles(state_folder() / "plans", days=90)
    lists.prune()
    own = lists.folder / f"{os.urandom(12).hex()}.md"
    path = os.path.abspath(own if given == AGENTS_OWN else os.path.expanduser(path_from_text(given)))
    return _look(PlanSource(host_name(), path_as_text(path), machine_id(), given == AGENTS_OWN))


def looks_at(plans: Iterable[Followed]) -> dict[Followed, PlanCounts]:
    """Of those on this machine."""
    return {plan: _look(plan.source) for plan in followed_here(plans)}


def changed_plans(plans: Iterable[Followed]) -> dict[Followed, PlanCounts]:
    """Those on this machine that are no longer as the tree had them."""
    return {plan: seen for plan, seen in looks_at(plans).items() if digest_of(seen) != plan.digest}


def followed_here(plans: Iterable[Followed]) -> list[Followed]:
    return [plan for plan in plans if is_here(plan, host_name(), machine_id())]


def _look(source: PlanSource) -> PlanCounts:
    from ledger.config.plans.counting import look_at_plan  # a hook process pays for every import

    return look_at_plan(Path(path_from_text(source.path))).model_copy(update={"source": source})
