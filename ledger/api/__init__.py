"""The typed Python API."""

from ledger.api.ledger import Ledger
from ledger.api.run import Hold, Run
from ledger.views.answers import Counted, Decision, Receipt, Spent
from ledger.views.status import Status

__all__ = ["Counted", "Decision", "Hold", "Ledger", "Receipt", "Run", "Spent", "Status"]
