"""The service: the ledger over HTTP, behind tokens, with its pages, metrics and alerts."""
