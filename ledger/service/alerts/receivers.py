"""The receivers of `notify:`. A URL is a secret, so messages name a receiver by its number and its service."""

import logging
import os
import re
import sys
from collections.abc import Sequence
from hashlib import scrypt

from ledger.common.errors import InvalidInput, RuntabError
from ledger.service.alerts.messages import Alert

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}", re.ASCII)
_HTTP_STATUS = re.compile(r"\berror=(\d{3})\b")
_BUSY = 408, 425, 429, 502, 503, 504
_NO_MENTIONS = "json", "xml", "form", "mailto"  # these get users' text as it was typed


class Undelivered(RuntabError):
    """A receiver did not take a message."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.is_outage = status in _BUSY
        self.is_refusal = not self.is_outage and 400 <= (status or 0) < 500


class Receiver:
    def __init__(self, number: int, entry: str) -> None:
        import apprise

        _keep_urls_out_of_the_log()
        asset = apprise.AppriseAsset(async_mode=False)
        asset.app_id = asset.app_desc = "runtab"
        asset.image_url_mask = asset.image_url_logo = ""  # or each message would load a picture from GitHub
        self._apprise = apprise.Apprise(asset=asset)
        if not self._apprise.add(_expanded(number, entry)) or len(self._apprise) != 1:
            raise InvalidInput(
                f"notify: receiver {number} is not one valid Apprise URL, such as slack://…, mailtos://… or jsons://…"
            )
        self._service = self._apprise[0]
        if self._service.overflow_mode == apprise.OverflowMode.UPSTREAM:  # escaping can lengthen what we made to fit
            self._service.overflow_mode = apprise.OverflowMode.TRUNCATE
        self.name = f"receiver {number} ({self._service.service_name})"
        # Of the entry as written, so that a variable's new value keeps the place. Slow, since it may have a password.
        self.digest = scrypt(entry.encode(), salt=b"runtab alerts", n=2**14, r=8, p=1, dklen=12).hex()

    def send(self, alert: Alert, site: str) -> None:
        said: list[str] = []
        service, room = self._service, self._service.body_maxlen
        if service.protocol not in _NO_MENTIONS:
            alert = alert.without_mentions()
        if service.overflow_amalgamate_title or service.title_maxlen <= 0:  # the title counts toward the limit
            room -= len(alert.title) + service.overflow_max_display_count_width + service.overflow_buffer
        if not self._apprise.notify(
            alert.body(site, sys.maxsize if service.overflow_mode == "split" else room),
            alert.title,
            alert.level,
            body_format="text",
            log_callback=lambda entry, _: said.append(entry.message),
        ):
            status = _HTTP_STATUS.search("\n".join(said))  # the rest may quote the URL
            why = f"it answered with status {status[1]}" if status else "check its address and its credentials"
            raise Undelivered(f"{self.name} did not take the message: {why}", int(status[1]) if status else None)


def receivers_from(entries: Sequence[str]) -> list[Receiver]:
    return [Receiver(number, entry) for number, entry in enumerate(entries, 1)]


def _expanded(number: int, entry: str) -> str:
    def value(found: re.Match[str]) -> str:
        if not (text := os.environ.get(found[1], "").strip()):
            raise InvalidInput(f"notify: receiver {number} needs the environment variable {found[1]}, which is not set")
        return text

    return _VARIABLE.sub(value, entry)


def _keep_urls_out_of_the_log() -> None:
    for name in ("apprise", "urllib3"):
        logger = logging.getLogger(name)
        logger.propagate = False
        if not logger.handlers:
            logger.addHandler(logging.NullHandler())
