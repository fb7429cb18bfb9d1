"""`runtab notify test`."""

from datetime import UTC, datetime
from pathlib import Path

import click

from ledger.cli.common import json_option, reply
from ledger.common.errors import InvalidInput
from ledger.config.settings import load_settings
from ledger.system.environment import project_folder

DEFAULT_SITE = "http://127.0.0.1:8790"


@click.group("notify")
def notify() -> None:
    """Try the receivers of the service's alerts."""


@notify.command("test")
@json_option
def try_receivers() -> None:
    """Send a test message to each receiver under `notify:` in this machine's settings."""
    from ledger.service.alerts.messages import trial_alert
    from ledger.service.alerts.receivers import Receiver, Undelivered

    project = project_folder(Path.cwd())
    settings, results = load_settings(project), []
    if not settings.notify:
        raise InvalidInput(f"there is no receiver; list Apprise URLs under `notify:` in {project / 'settings.yaml'}")
    for number, entry in enumerate(settings.notify, 1):
        try:
            receiver = Receiver(number, entry)
            receiver.send(trial_alert(datetime.now(UTC)), settings.public_url or DEFAULT_SITE)
            results.append({"receiver": number, "ok": True, "message": f"{receiver.name} took the message"})
        except (InvalidInput, Undelivered) as error:
            results.append({"receiver": number, "ok": False, "message": str(error).removeprefix("notify: ")})
    ok = all(result["ok"] for result in results)
    reply({"ok": ok, "receivers": results}, [str(result["message"]) for result in results])
    click.get_current_context().exit(0 if ok else 1)


COMMANDS = [notify]
