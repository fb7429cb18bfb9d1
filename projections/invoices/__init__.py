"""A provider's bill, read from its files and set beside the ledger."""
