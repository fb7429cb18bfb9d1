"""What a person should know of a plan, beside its counts."""

from decimal import Decimal

from msgspec.structs import replace

from ledger.rules.budget.check import utmost_bounds
from ledger.rules.budget.events import PlanChecked, PlanCounts, ProgressRecorded
from ledger.rules.budget.following import most_cost
from ledger.rules.budget.parts import OUTSIZED, held_back, outsized
from ledger.rules.budget.state import Tree
from ledger.views.descriptions import amount_text, counted


def plan_notes(event: PlanChecked | ProgressRecorded, tree: Tree | None) -> list[str]:
    notes: list[str | None] = [*_with_path(event.inputs)] if event.inputs else []
    if isinstance(event, ProgressRecorded):
        notes.append(_other_file_note(event))
    elif tree:
        notes += [*limit_notes(tree), deleted_note(tree, event.part.number)]
    return [note for note in notes if note]


def limit_notes(tree: Tree) -> list[str]:
    return [note for note in (outsized_note(tree), _pinned_note(tree)) if note]


def most_cost_note(tree: Tree) -> str:
    if (most := most_with_grace(tree)) is None:
        return "Nothing bounds what this run can cost."
    return f"This run can cost at most {amount_text(most)}, grace included."


def most_with_grace(tree: Tree) -> Decimal | None:
    return utmost_bounds(replace(tree, limits=tree.limits._replace(cost=most_cost(tree)))).cost


def unread_notes(tree: Tree, part: int) -> list[str]:
    """Why a followed plan has no tasks to count."""
    known = tree.plans.get(part)
    return _with_path(known.seen) if known and not known.seen.tasks else []


def _with_path(seen: PlanCounts) -> list[str]:
    if seen.tasks or not seen.source or seen.source.is_agents_own:
        return list(seen.notes)
    return [note if seen.source.path in note else f"{seen.source.path}: {note}" for note in seen.notes]


def deleted_note(tree: Tree, part: int) -> str | None:
    known = tree.plans.get(part)
    if not (known and known.seen.tasks and (deleted := len(known.open) - len(known.seen.open))):
        return None
    return (
        f"The plan's file has lost {counted(deleted, 'open task')}, so it is not all done. "
        "Put that back, or accept the shorter plan with `runtab plan --file`."
    )


def outsized_note(tree: Tree) -> str | None:
    # Whoever gave a followed plan its bound has already done what the note would ask.
    if not (names := [name for name in outsized(tree) if not (tree.plans and name in tree.settings.chosen)]):
        return None
    which = f"{names[0]} limit past {OUTSIZED} times its floor"
    if len(names) > 1:
        which = f"{', '.join(names[:-1])} and {names[-1]} limits past {OUTSIZED} times their floors"
    return f"A plan has lifted the {which}. To bound what plans can add in new runs, set budget_max in the settings."


def _pinned_note(tree: Tree) -> str | None:
    kept = ", ".join(f"{name} stays at {amount_text(tree.limits.named()[name])}" for name in held_back(tree))
    instead = " In a new run, --max-cost in place of --cost lets it follow the plan."
    advice = instead if tree.plans and "cost" in held_back(tree) else ""
    return f"A plan does not move a limit that `start` set: {kept}.{advice}" if kept else None


def _other_file_note(event: ProgressRecorded) -> str | None:
    if not event.inputs or event.inputs.tasks == event.part.tasks:
        return None
    has = counted(event.inputs.tasks, "task")
    return f"The file has {has}, but the plan has {event.part.tasks}. If the plan has shrunk, record that with `plan`."
