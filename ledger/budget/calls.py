"""Model calls and their prices, and the index that counts each call once."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import NamedTuple

from msgspec import Struct
from msgspec.json import encode

from ledger.common.money import ZERO, round_up

NO_PRICE = "no price for model "


class Tokens(NamedTuple):
    """What one call used. No token is in two fields: `input` is uncached, `cache_write` the 5-minute kind."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    web_searches: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.cache_write_1h

    @property
    def total(self) -> int:
        return self.prompt + self.output

    def at_least(self, other: "Tokens") -> "Tokens":
        """Two sightings of one call, merged: a count may be early, but is never too high."""
        return self if self == other else Tokens._make(map(max, self, other))


class Price(NamedTuple):
    """Dollars per million tokens, and per thousand searches or requests."""

    input: Decimal = ZERO
    output: Decimal = ZERO
    cache_read: Decimal = ZERO
    cache_write: Decimal = ZERO
    cache_write_1h: Decimal = ZERO
    web_searches: Decimal = ZERO
    requests: Decimal = ZERO

    def of(self, used: Tokens) -> Decimal:
        millionths = (
            self.input * used.input
            + self.output * used.output
            + self.cache_read * used.cache_read
            + self.cache_write * used.cache_write
            + self.cache_write_1h * used.cache_write_1h
            + (self.web_searches * used.web_searches + self.requests) * 1000
        )
        return round_up(millionths / 1_000_000)


class ObservedCall(Struct, frozen=True, array_like=True, gc=False):
    """One call, as a transcript or a response shows it. `at` is its ISO time, and `us_only` a surcharge."""

    model: str
    at: str
    tokens: Tokens
    mode: str = ""
    us_only: bool = False


class Call(NamedTuple):
    """`mode` is a dearer way to run the model (`fast`, `priority`). `price` is `None` where none is known."""

    id: str
    session: str
    model: str
    tokens: Tokens
    price: Price | None
    mode: str = ""


class Charge(NamedTuple):
    """What a reading adds for one model. With no model: the part of an agent's own total that no call explains."""

    model: str | None
    cost: Decimal
    tokens: int


class RecordedCall(Struct, frozen=True, array_like=True, gc=False):
    """A call in the index. `price` is a place in `CallIndex.prices`, which keeps a snapshot small."""

    session: str
    model: str
    mode: str
    tokens: Tokens
    price: int | None


class SessionCost(NamedTuple):
    """One session: the sum of its calls, and its cost, which is higher where the agent's own total says so."""

    calls: Decimal = ZERO
    cost: Decimal = ZERO


class CallIndex(Struct, frozen=True):
    entries: dict[str, RecordedCall] = {}
    prices: tuple[Price, ...] = ()
    accounts: dict[str, SessionCost] = {}

    def price_of(self, entry: RecordedCall) -> Price | None:
        return None if entry.price is None else self.prices[entry.price]

    def cost_of(self, session: str) -> Decimal:
        return self.accounts.get(session, SessionCost()).cost

    def call(self, call_id: str) -> Call:
        entry = self.entries[call_id]
        return Call(call_id, entry.session, entry.model, entry.tokens, self.price_of(entry), entry.mode)

    def add(self, calls: Iterable[Call], totals: Mapping[str, Decimal]) -> tuple["CallIndex", tuple[Charge, ...]]:
        """The index with these calls and these sessions' own totals in it, and what that adds. No cost falls."""
        entries, accounts = dict(self.entries), dict(self.accounts)
        places = {price: place for place, price in enumerate(self.prices)}
        prices = list(self.prices)
        added: dict[str, list[Charge]] = {session: [] for session in totals}
        for call_id, session, model, tokens, price, mode in calls:
            paid, paid_tokens = ZERO, 0
            if old := entries.get(call_id):
                first_price = None if old.price is None else prices[old.price]
                session, model, mode = old.session, old.model, old.mode
                price, tokens = first_price or price, old.tokens.at_least(tokens)
                paid, paid_tokens = cost_of(old.tokens, first_price), old.tokens.total
            place = None if price is None else places.setdefault(price, len(prices))
            if price and place == len(prices):
                prices.append(price)
            entries[call_id] = RecordedCall(session, model, mode, tokens, place)
            added.setdefault(session, []).append(
                Charge(model, cost_of(tokens, price) - paid, tokens.total - paid_tokens)
            )
        charges: list[Charge] = []
        for session, grown in added.items():
            was = accounts.get(session, SessionCost())
            by_calls = was.calls + sum(charge.cost for charge in grown)
            accounts[session] = SessionCost(by_calls, max(was.cost, by_calls, totals.get(session, ZERO)))
            charges += _share_out(accounts[session].cost - was.cost, grown)
        return CallIndex(entries, tuple(prices), accounts), _by_model(charges)


def cost_of(tokens: Tokens, price: Price | None) -> Decimal:
    """The least that the tokens are known to cost."""
    return ZERO if price is None else price.of(tokens)


def price_name(model: str, mode: str = "") -> str:
    """The key under `prices:` in the settings."""
    return f"{model} {mode}" if mode else model


def with_remedy(reason: str) -> str:
    """An unknown cost's reason, and for an unpriced model the settings that would price it."""
    if not reason.startswith(NO_PRICE):
        return reason
    key = encode(reason.removeprefix(NO_PRICE)).decode()
    return (
        f"{reason}; add to .runtab/settings.yaml, in dollars per million tokens: "
        f"prices: {{{key}: {{input: N, output: N, cache_read: N, cache_write: N}}}}"
    )


def _share_out(rise: Decimal, grown: list[Charge]) -> Iterable[Charge]:
    # The rise is less than the calls' cost where an earlier total has already paid for them.
    for model, cost, tokens in grown:
        share = min(cost, rise)
        rise -= share
        yield Charge(model, share, tokens)
    if rise:
        yield Charge(None, rise, 0)


def _by_model(charges: list[Charge]) -> tuple[Charge, ...]:
    sums: dict[str | None, tuple[Decimal, int]] = {}
    for model, cost, tokens in charges:
        cost_before, tokens_before = sums.get(model, (ZERO, 0))
        sums[model] = cost_before + cost, tokens_before + tokens
    return tuple(Charge(model, cost, tokens) for model, (cost, tokens) in sums.items())
