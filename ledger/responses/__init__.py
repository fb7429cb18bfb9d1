"""What a provider's response says was spent. No SDK is imported: a response is read as its JSON."""

from ledger.responses.reader import spends_of

__all__ = ["spends_of"]
