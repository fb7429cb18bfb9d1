"""The log: eventsourcing over SQLite or PostgreSQL."""
