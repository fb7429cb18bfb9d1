"""The boundary between the doors and the ledger, and what stands on each side of it."""
