"""The pure core: budgets, caps, policies and access. It touches no clock, file, environment or database."""
