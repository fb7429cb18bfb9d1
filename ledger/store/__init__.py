"""The log: eventsourcing over SQLite or PostgreSQL."""

import os
from importlib import import_module

from eventsourcing.utils import TopicError

try:
    import_module("eventsourcing.domain")
except TopicError:  # it imports whatever this variable names, which was meant for another program
    _theirs = os.environ.pop("TZINFO_TOPIC")
    import_module("eventsourcing.domain")
    os.environ["TZINFO_TOPIC"] = _theirs
