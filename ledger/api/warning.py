"""Python's `warnings` for caps that are nearly used up."""

import warnings

from ledger.views.answers import Decision
from ledger.views.cap_warnings import cap_warnings

# Python's own "once" goes by the text, which changes with every spend.
_given: dict[tuple[str, str], object] = {}


def warn_of_caps(store: str, decision: Decision, stacklevel: int) -> None:
    """Once in a process for each allowance and period."""
    for key, text in cap_warnings(decision).items():
        mine = object()
        if _given.setdefault((store, key), mine) is mine:  # atomic, so only one thread warns
            warnings.warn(f"runtab: {text}", stacklevel=stacklevel + 1)
