"""`calibrate`."""

from decimal import localcontext

import click

from ledger.calibration.answer import lines
from ledger.calibration.samples import read_samples
from ledger.cli.common import command, open_client, reply, warn
from ledger.common.calendar import moment
from ledger.common.errors import InvalidInput, RuntabError
from ledger.common.money import EXACT
from ledger.config.settings import load_settings
from ledger.system.extras import how_to_install


@command("calibrate")
@click.option("--cover", type=float, default=90, metavar="PERCENT", help="The share of runs to cover. Default: 90.")
@click.option("--label", "labels", metavar="NAME=VALUE", multiple=True, help="Only runs with this label. Repeatable.")
@click.option("--since", metavar="TIME", help="Only runs started since this date or ISO time, or so long ago: 30d.")
def calibrate(cover: float, labels: tuple[str, ...], since: str | None) -> None:
    """Fit the formula to past runs, and print the settings to paste. Writes nothing."""
    try:
        from ledger.calibration import fit  # SciPy is slow to load, and --help loads this module
    except ModuleNotFoundError as error:
        if error.name not in ("numpy", "scipy"):
            raise
        raise RuntabError(f"calibrate needs SciPy and NumPy. {how_to_install('calibrate')}") from None

    if not 50 <= cover <= 99.9:
        raise InvalidInput("--cover takes a percentage from 50 to 99.9, such as 90")
    if not all("=" in label for label in labels):
        raise InvalidInput("--label takes NAME=VALUE")
    client = open_client()
    today = load_settings(client.project).budget_settings()
    if client.is_remote:
        warn("runtab: today's formula and floors are read from this machine's settings, but the service uses its own")
    now, wanted = client.now(), dict(label.split("=", 1) for label in labels)
    with localcontext(EXACT):
        result = fit.calibrate(list(read_samples(client.log, now, moment(since, now, None), wanted)), today, cover)
    reply(result, lines(result))


COMMANDS = [calibrate]
