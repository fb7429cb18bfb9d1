"""Evidence: replay, bundles, checkpoints and backtests. Nothing here trusts a snapshot or a projection."""
