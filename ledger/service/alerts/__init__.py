"""Alerts: each receiver follows the log in a thread of its own, so that a dead one holds up no other."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import TYPE_CHECKING

from ledger.config.settings import load_settings
from ledger.service.alerts.receivers import receivers_from
from ledger.service.alerts.sender import Sender

if TYPE_CHECKING:
    from ledger.service.service import Service

SECONDS_TO_FINISH = 10


@contextmanager
def running(service: "Service", base_url: str) -> Iterator[None]:
    """Every event that is committed after this has been entered gets its alert, now or after a restart."""
    settings, backend, stop = load_settings(service.project), service.backend, Event()
    site = settings.public_url or base_url
    senders = [Sender(backend.log, receiver, site, backend.now) for receiver in receivers_from(settings.notify)]
    threads = [Thread(target=sender.run, args=(stop,), name="alerts", daemon=True) for sender in senders]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        deadline = time.monotonic() + SECONDS_TO_FINISH
        for thread in threads:  # a message in flight would be sent again if its bookmark were not saved
            thread.join(deadline - time.monotonic())
