"""The one place where runtab asks the network for prices."""

from ledger.common.errors import InvalidInput, RuntabError
from ledger.pricing.kept import LARGEST
from ledger.system.fetching import NotFetched, fetch
from ledger.system.network import is_safe_url

SECONDS = 60


def default_url() -> str:
    from genai_prices.update_prices import DEFAULT_UPDATE_URL

    return DEFAULT_UPDATE_URL


def shown(url: str) -> str:
    """Without its query, which may have a secret."""
    return url.partition("?")[0]


def download(url: str) -> bytes:
    if not is_safe_url(url):  # over plain HTTP, anyone on the way could set the prices
        raise InvalidInput(
            "--url should look like https://example.com/prices.json, with no password; http is only for localhost"
        )
    try:
        return fetch(url, most_bytes=LARGEST, seconds=SECONDS)
    except NotFetched as why:
        raise RuntabError(f"cannot fetch {shown(url)}: {why}. The prices are as they were.") from None
