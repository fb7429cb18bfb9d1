"""A job in GitHub Actions gets its token by itself, and keeps it alive, by trading its identity tokens."""

import json
import os
import threading
import time
from contextlib import closing, suppress
from datetime import datetime
from urllib.parse import urlencode

from ledger.client.connection import Connection
from ledger.common.errors import StoreError, Unauthorized
from ledger.system.environment import IDENTITY_TOKEN, IDENTITY_URL
from ledger.system.fetching import NotFetched, fetch

RENEW_AFTER, RETRY_AFTER = 1 / 3, 1 / 60  # of its life


class JobToken:
    """Threads may share one. A renewal keeps the secret, so the job's agents and holds outlive it."""

    def __init__(self, url: str, timeout: float) -> None:
        self._url, self._timeout, self._lock = url, timeout, threading.Lock()
        self._secret = ""
        self._life = self._due = self._ends = 0.0

    def secret(self) -> str:
        with self._lock:
            if (now := time.time()) >= self._ends:
                self._trade("")
            elif now >= self._due:
                self._due = now + self._life * RETRY_AFTER
                with suppress(StoreError):  # it has time left in which to try again
                    self._trade(self._secret)
            return self._secret

    def _trade(self, held: str, attempts: int = 2) -> None:
        with closing(Connection(self._url, self._identity_token(), self._timeout, {})) as service:
            try:
                answer = json.loads(service.send("/v1/ci/token", held.encode()))
            except Unauthorized:  # if an answer was lost, the identity token has been used
                if attempts == 1:
                    raise
                return self._trade(held, attempts - 1)
            left = datetime.fromisoformat(answer["expires"]) - service.now()
        self._secret, self._life = held or answer["token"], left.total_seconds()
        self._due, self._ends = time.time() + self._life * RENEW_AFTER, time.time() + self._life

    def _identity_token(self) -> str:
        """It is addressed to the service's URL, never to one that the service names, so it is good nowhere else."""
        url = os.environ[IDENTITY_URL]
        url += ("&" if "?" in url else "?") + urlencode({"audience": self._url})
        headers = {"Authorization": f"Bearer {os.environ.get(IDENTITY_TOKEN, '')}"}
        try:
            return str(json.loads(fetch(url, most_bytes=1 << 20, seconds=self._timeout, headers=headers))["value"])
        except (NotFetched, ValueError, KeyError, TypeError) as error:
            why = error if isinstance(error, NotFetched) else "its answer has none"
            raise StoreError(f"cannot get the job's identity token from {IDENTITY_URL}: {why}") from None
