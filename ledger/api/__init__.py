"""The typed Python API, and the engine behind every door."""

from ledger.api.ledger import Ledger
from ledger.api.run import Hold, Run
from ledger.budget.answers import Counted, Decision, Receipt, Spent
from ledger.budget.status import Status

__all__ = ["Counted", "Decision", "Hold", "Ledger", "Receipt", "Run", "Spent", "Status"]
