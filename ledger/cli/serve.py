"""`runtab serve`."""

from pathlib import Path

import click

from ledger.cli.common import command
from ledger.system.environment import project_folder


@command("serve")
@click.option("--host", default="127.0.0.1", help="The address to listen on. Default: 127.0.0.1.")
@click.option("--port", type=click.IntRange(0, 65535), default=8790, help="Default: 8790.")
def serve(host: str, port: int) -> None:
    """Serve the ledger over HTTP, to those who have a token."""
    import uvicorn

    from ledger.service.app import make_app
    from ledger.service.service import Service

    service = Service(click.get_current_context().meta.get("--store"), project_folder(Path.cwd()))
    uvicorn.run(make_app(service), host=host, port=port, access_log=False, log_level="warning")


COMMANDS = [serve]
