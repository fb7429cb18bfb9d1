"""runtab, a budget ledger for unattended agent runs. The names in `__all__` are the public API."""

TYPE_CHECKING = False  # the hook would pay for importing `typing`
if TYPE_CHECKING:
    from ledger.api import Counted, Decision, Hold, Ledger, Receipt, Run, Spent, Status
    from ledger.common.errors import Blocked, InvalidInput, Refused, RuntabError, StoreError

__all__ = [
    "Blocked",
    "Counted",
    "Decision",
    "Hold",
    "InvalidInput",
    "Ledger",
    "Receipt",
    "Refused",
    "Run",
    "RuntabError",
    "Spent",
    "Status",
    "StoreError",
]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that a command which needs no ledger does not pay for pydantic.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ledger.common import errors

    if hasattr(errors, name):
        return getattr(errors, name)
    from ledger import api

    return getattr(api, name)
