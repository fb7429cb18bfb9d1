"""`runtab prices show` and `runtab prices update`."""

import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ledger.cli.common import json_option, reply, warn
from ledger.common.errors import Forbidden, InvalidInput, Refused, RuntabError
from ledger.common.money import dollars
from ledger.common.text import columns
from ledger.pricing import kept
from ledger.system.environment import project_folder, settings_files, store_address

if TYPE_CHECKING:
    from ledger.pricing.changes import Change, Changes
    from ledger.pricing.price_list import PriceList
    from ledger.pricing.sources import Quote

MOST_SHOWN = 30


@click.group("prices")
def prices() -> None:
    """See what a model costs, and keep the price list fresh."""


@prices.command("show")
@click.argument("model")
@click.option(
    "--provider", metavar="NAME", help="Who bills it, such as openrouter. Default: told from the model's name."
)
@json_option
def show(model: str, provider: str | None) -> None:
    """Show today's price of a model, and where it came from. Exits 1 if it has none."""
    from ledger.pricing.prices import current_prices
    from ledger.pricing.sources import quotes
    from ledger.providers.hosts import checked_provider
    from ledger.providers.models import needs_a_host
    from ledger.rules.budget.calls import price_name
    from ledger.views.advice import how_to_price

    try:
        provider = None if provider is None else checked_provider(provider)
    except ValueError as error:
        raise InvalidInput(f"--provider: {error}") from None
    project, model = project_folder(Path.cwd()), model.strip()
    _warn_of_a_service()
    title = price_name(model, provider=provider)
    if not (found := list(quotes(project, model, provider, datetime.now(UTC)))):
        if provider is None and needs_a_host(model):
            raise RuntabError(f"there is no price for {title} without its host; name one, as in --provider groq")
        raise RuntabError(f"there is no price for {title}; {how_to_price(title)}\n{kept.old_list_note()}")
    discount = current_prices(project).on(provider).discount_of(model)
    listed = [each._asdict() | {"sources": [source._asdict() for source in each.sources]} for each in found]
    data = {"ok": True, "model": model, "provider": provider, "discount": f"{discount:f}", "prices": listed}
    reply(data, _price_lines(title, found, discount))


@prices.command("update")
@click.option("--url", metavar="URL", help="Where the list is. Default: where genai-prices publishes it.")
@click.option("--yes", is_flag=True, help="Accept rates that fall by over half, without asking.")
@json_option
def update(url: str | None, yes: bool) -> None:
    """Fetch the current price list of genai-prices, check it, keep it, and show what changed."""
    from ledger.pricing.changes import changes, steep_falls
    from ledger.pricing.download import default_url, download, shown
    from ledger.pricing.price_list import bundled, parsed

    _require_a_person()
    _warn_of_a_service()
    url = default_url() if url is None else url.strip()
    body, url, old, now = download(url), shown(url), _list_so_far(), datetime.now(UTC)
    try:
        new = parsed(body)
    except ValueError as error:
        raise Refused(f"the list at {url} cannot be used: {error}. The prices are as they were.") from None
    found = changes(old, new, now)
    since_bundled = changes(bundled(), new, now) if old.fetched else found
    if since_bundled.removed and not since_bundled.added:
        raise Refused(
            f"the list at {url} is older than {kept.list_name(None)}, or is only a part: "
            f"it lacks {_some(since_bundled.removed, 3)}. The prices are as they were."
        )
    if (falls := steep_falls(found.rates, since_bundled.rates)) and not yes:
        _confirm(falls)
    kept.keep(body, url)
    data = found._asdict() | {"rates": [change._asdict() for change in found.rates]}
    reply({"ok": True, "url": url, "path": str(kept.kept_path()), **data}, _update_lines(url, found))


def _require_a_person() -> None:
    """No ledger records who changed the list, as one would for a raise. It is for all of the user's projects."""
    from ledger.agents.registry import inside_agent
    from ledger.config.settings import read_settings

    users = settings_files(project_folder(Path.cwd()))[0]
    if inside_agent() and not (users.exists() and read_settings(users, only="hook").hook.may_raise):
        raise Forbidden("an agent may not change the prices; a person can run this in a terminal of their own")


def _warn_of_a_service() -> None:
    given = click.get_current_context().meta.get("--store")
    if store_address(given, Path()).startswith(("http://", "https://")):
        warn("runtab: these are this machine's prices. The service goes by its own, so run this on its machine too.")


def _list_so_far() -> "PriceList":
    from ledger.pricing.price_list import bundled, in_use

    try:
        return in_use()
    except InvalidInput:  # an update is the way to mend it
        return bundled()


def _confirm(falls: "list[Change]") -> None:
    warn("These rates fall by over half, so every budget would allow more calls:", *_rate_lines(falls))
    if not sys.stdin.isatty():
        raise Refused("the prices are as they were; if those rates are right, run this again with --yes")
    if not click.confirm("Are they right?", err=True):
        raise Refused("the prices are as they were")


def _price_lines(title: str, found: "list[Quote]", discount: Decimal) -> Iterator[str]:
    names = list(dict.fromkeys(name for each in found for name in each.rates))
    rows = [[_case(each.tier, each.above), *(_rate(each.rates.get(name)) for name in names)] for each in found]
    yield f"{title}, per million tokens and per thousand searches or requests:"
    yield from columns([["", *names], *rows], right=range(1, len(names) + 1), indent="  ")
    yield from (f"From {text}" for text in dict.fromkeys(source.text for each in found for source in each.sources))
    if discount:
        yield f"Your settings then {f'take {discount:f}% off' if discount > 0 else f'add {-discount:f}%'}."


def _update_lines(url: str, found: "Changes") -> Iterator[str]:
    yield f"Kept the list from {url} in {kept.kept_path()}"
    if found.added:
        yield f"New: {_some(found.added, MOST_SHOWN)}"
    if found.removed:
        yield f"No longer listed: {_some(found.removed, MOST_SHOWN)}"
    if lines := list(_rate_lines(found.rates)):
        yield from ("Changed:", *lines[:MOST_SHOWN])
    if lines[MOST_SHOWN:]:
        yield f"  and {len(lines) - MOST_SHOWN:,} more; --json has them all"
    if not any(found):
        yield "No price changed."


def _rate_lines(rates: "Iterable[Change]") -> Iterator[str]:
    for (model, tier, above, at), group in groupby(rates, lambda each: (each.model, each.tier, each.above, each.at)):
        where = ", ".join(filter(None, [model, _case(tier, above), at and f"as of {at:%F %R}".removesuffix(" 00:00")]))
        yield f"  {where}: " + ", ".join(f"{each.rate} {_rate(each.old)} → {_rate(each.new)}" for each in group)


def _case(tier: str, above: int) -> str:
    return ", ".join(filter(None, [tier, f"over {above:,} tokens" if above else ""]))


def _rate(amount: Decimal | None) -> str:
    return "none" if amount is None else dollars(amount, exact=True)


def _some(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


COMMANDS = [prices]
