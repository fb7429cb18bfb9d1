"""A door's side of the ledger: it reads this machine's files, and sends commands."""
