"""Warning once of a cap that is nearly used up."""

import warnings

from ledger.views.answers import Decision
from ledger.views.cap_text import cap_warnings

# Python's own "once" goes by the text, which changes with every spend.
_given: dict[tuple[str, str], object] = {}


def new_cap_warnings(store: str, decision: Decision) -> list[str]:
    """Once in a process for each allowance and period."""
    mine = object()  # `setdefault` is atomic, so only one thread warns
    return [text for key, text in cap_warnings(decision).items() if _given.setdefault((store, key), mine) is mine]


def warn_of_caps(store: str, decision: Decision, stacklevel: int) -> None:
    for text in new_cap_warnings(store, decision):
        warnings.warn(f"runtab: {text}", stacklevel=stacklevel + 1)
