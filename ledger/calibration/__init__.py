"""Fits the formula to the runs in a ledger."""
