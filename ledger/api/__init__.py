"""The typed Python API, and the engine behind every door."""

from ledger.api.ledger import Ledger
from ledger.api.run import Hold, Run
from ledger.budget.answers import Decision, Receipt
from ledger.budget.status import Status

__all__ = ["Decision", "Hold", "Ledger", "Receipt", "Run", "Status"]
