"""What a person should know of a plan, beside its counts."""

from ledger.budget.parts import OUTSIZED, outsized
from ledger.budget.state import Tree


def outsized_note(tree: Tree) -> str | None:
    if not (names := outsized(tree)):
        return None
    which = f"{names[0]} limit past {OUTSIZED} times its floor"
    if len(names) > 1:
        which = f"{', '.join(names[:-1])} and {names[-1]} limits past {OUTSIZED} times their floors"
    return f"A plan has lifted the {which}. To bound what plans can add in new runs, set budget_max in the settings."
