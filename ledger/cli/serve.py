"""`runtab serve`."""

import sys
from contextlib import closing
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ledger.cli.common import EXISTING_FILE, command, reply, warn
from ledger.common.errors import Behind, InvalidInput
from ledger.system.environment import project_folder

if TYPE_CHECKING:
    from ledger.service.service import Service


@command("serve")
@click.option("--host", default="127.0.0.1", help="The address to listen on. Default: 127.0.0.1.")
@click.option("--port", type=click.IntRange(0, 65535), default=8790, help="0 picks a free one. Default: 8790.")
@click.option("--tls-cert", type=EXISTING_FILE, help="Serve HTTPS with this PEM certificate, followed by its chain.")
@click.option("--tls-key", type=EXISTING_FILE, help="Its private key, if that is in a file of its own.")
@click.option(
    "--trust-proxy",
    "proxies",
    metavar="ADDRESS",
    type=ip_network,
    multiple=True,
    help="Believe X-Forwarded-For and X-Forwarded-Proto from this address or network. Repeatable.",
)
def serve(host: str, port: int, tls_cert: Path | None, tls_key: Path | None, proxies: tuple[object, ...]) -> None:
    """Serve the ledger over HTTP, to those who have a token."""
    from ledger.config.settings import load_policy, load_settings, project_policy_file
    from ledger.service import alerts, server
    from ledger.service.app import make_app
    from ledger.service.service import Service

    if tls_key and not tls_cert:
        raise InvalidInput("--tls-key needs --tls-cert")
    tls = server.tls_context(tls_cert, tls_key) if tls_cert else None
    project = project_folder(Path.cwd())
    settings = load_settings(project)
    load_policy(project_policy_file(project))  # a mistake in it is the operator's to see, not the first client's
    server.log_to_stderr()
    store = click.get_current_context().meta.get("--store")
    with server.listen(host, port) as listener:
        service, url = Service(store, project), server.url_of(listener, host, secure=bool(tls))
        public_url = (settings.public_url or url).rstrip("/")
        if not (tls or proxies or ip_address(listener.getsockname()[0]).is_loopback):
            warn("runtab: warning: tokens will cross the network unencrypted; give --tls-cert, or use a proxy")

        def announce() -> None:
            name = service.backend.log.name
            reply({"ok": True, "url": url, "store": name}, [f"Serving {name} at {url}"])
            _offer_first_token(service, public_url)

        with (
            closing(service.backend),
            service.log.watching(),
            service.readers.follower.running(),
            alerts.running(service, public_url),
        ):
            server.run(make_app(service), listener, tls, [str(proxy) for proxy in proxies], announce)


def _offer_first_token(service: "Service", url: str) -> None:
    """The link is as good as an admin's token, and what is not a terminal is probably a log."""
    from ledger.service.pages.signin import one_time_link
    from ledger.store.tokens import all_tokens

    try:
        if all_tokens(service.backend.log, service.backend.now()):
            return
    except Behind:  # the log has said what to do
        return
    if terminal := next((stream for stream in (sys.stderr, sys.stdout) if stream.isatty()), None):
        link = url + one_time_link(service)
        print(f"There is no token yet. This link signs you in as admin, once:\n  {link}", file=terminal, flush=True)
    else:
        warn("There is no token yet. Make the first with `runtab token create NAME --role admin`, on the same store.")


COMMANDS = [serve]
