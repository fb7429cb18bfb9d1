"""What every command shares: `--store`, `--json`, and printing."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from ledger.common.errors import InvalidInput
from ledger.common.text import plain
from ledger.system.files import replacing
from ledger.views.tables import json_value

if TYPE_CHECKING:
    from ledger.client.client import Client

FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _remember(ctx: click.Context, option: click.Parameter, value: object) -> None:
    if value:
        ctx.meta[option.opts[0]] = value


store_option = click.option(
    "--store",
    metavar="PATH|URL",
    expose_value=False,
    callback=_remember,
    help="The ledger: a file, PostgreSQL or the service. Default: RUNTAB_STORE, your login, or .runtab/ledger.db.",
)
json_option = click.option("--json", is_flag=True, expose_value=False, callback=_remember, help="Answer in JSON.")
run_argument = click.argument("run", envvar="RUNTAB_RUN")


def command(name: str, **settings: Any) -> Callable[[Callable[..., None]], click.Command]:
    def make(function: Callable[..., None]) -> click.Command:
        made: click.Command = click.command(name, **settings)(function)
        return json_option(store_option(made))

    return make


def open_client(store: str | None = None, token: str | None = None) -> "Client":
    """`--store` prevails over the store that is given here, and its token."""
    from ledger.client.client import Client

    context = click.get_current_context()
    named = context.meta.get("--store")
    client = Client(named) if named else Client(store, token=token)
    context.call_on_close(client.close)
    if client.warning:
        warn(f"runtab: {client.warning}")
    return client


def chosen_trees(client: "Client", run: str | None) -> list[str]:
    return [client.root_of(run)] if run else client.log.trees()


def price_list_lines(reasons: Iterable[str], client: "Client | None" = None) -> Iterator[str]:
    """Names this machine's price list, if one of the reasons for an unknown cost is that a price is missing."""
    from ledger.rules.budget.calls import no_price

    if not (client and client.is_remote) and any(no_price("") in reason for reason in reasons):
        from ledger.pricing.kept import old_list_note

        yield f"Note: {old_list_note()}."


def wants_json() -> bool:
    return "--json" in click.get_current_context().meta


def emit(data: Any) -> None:
    print(json.dumps(data if isinstance(data, dict) else data.model_dump(mode="json"), default=json_value), flush=True)


def reply(data: Any, lines: Iterable[str]) -> None:
    if wants_json():
        emit(data)
    else:
        sys.stdout.writelines(f"{plain(line)}\n" for line in lines)
        sys.stdout.flush()


def warn(*lines: str) -> None:
    sys.stderr.writelines(f"{plain(line)}\n" for line in lines)


@contextmanager
def output_file(path: Path) -> Iterator[BinaryIO]:
    """Replaces the file whole or not at all, but never a ledger or a key that a slip of the hand has named."""
    if str(path) == "-":
        raise InvalidInput("--output takes the name of a file")
    if path.is_file():
        with open(path, "rb") as existing:
            start = existing.read(16)
        if start.startswith((b"SQLite format 3", b"PRIVATE+KEY+")) or path.name.endswith("-wal"):
            raise InvalidInput(f"{path} is a database or a key, and will not be overwritten; choose another name")
    with replacing(path) as file:
        yield file


@contextmanager
def progress(label: str, total: Callable[[], int]) -> Iterator[Callable[[int], None] | None]:
    """A bar on a terminal, for work long enough to need one."""
    length = total() if sys.stderr.isatty() else 0
    if length < 20_000:
        yield None
        return
    with click.progressbar(length=length, label=label, file=sys.stderr) as bar:
        yield bar.update
        bar.update(length)
