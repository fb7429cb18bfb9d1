"""Model calls and their prices, and the index that counts each call once."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from sys import intern
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ledger.common.layered import Layered
from ledger.common.money import ZERO, round_up
from ledger.rules.budget.call_ids import CallId

FREE = "free"  # the provider of a call to one's own machines
FEWEST_CACHED = 2048  # tokens. Caches keep whole blocks, so less than this is no sign of a miss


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
        """Two observations of one call, merged: a count may be early, but is never too high."""
        return self if self == other else Tokens._make(map(max, self, other))

    def is_of_another_prompt(self, other: "Tokens") -> bool:
        """A prompt is fixed before its answer begins. Some relays count it only at the end, so zero says nothing."""
        differ = (self.input, self.cache_read, self.prompt) != (other.input, other.cache_read, other.prompt)
        return differ and self.prompt > 0 and other.prompt > 0


class Price(NamedTuple):
    """Dollars per million tokens, and per thousand searches or requests.

    `extra` is dollars that this one call costs on top, as for audio. `discount` is a percentage off the whole.
    """

    input: Decimal = ZERO
    output: Decimal = ZERO
    cache_read: Decimal = ZERO
    cache_write: Decimal = ZERO
    cache_write_1h: Decimal = ZERO
    web_searches: Decimal = ZERO
    requests: Decimal = ZERO
    extra: Decimal = ZERO
    discount: Decimal = ZERO

    def of(self, used: Tokens) -> Decimal:
        millionths = (
            self.input * used.input
            + self.output * used.output
            + self.cache_read * used.cache_read
            + self.cache_write * used.cache_write
            + self.cache_write_1h * used.cache_write_1h
            + (self.web_searches * used.web_searches + self.requests) * 1000
        )
        listed = millionths / 1_000_000 + self.extra
        return round_up(listed * (100 - self.discount) / 100 if self.discount else listed)


class ObservedCall(Struct, frozen=True, array_like=True, gc=False):
    """One call, as a transcript or a response shows it. `at` is its ISO time, and `us_only` a surcharge."""

    model: str
    at: str
    tokens: Tokens
    mode: str = ""
    us_only: bool = False
    details: dict[str, int] | None = None  # counts of dearer kinds, such as audio, by the names of genai-prices
    subagent: str = ""  # the id of the one that made it


class Call(NamedTuple):
    """`mode` is a tier other than standard. `price` is `None` where none is known. `stated` is a spend's cost."""

    id: CallId
    session: str
    model: str
    tokens: Tokens
    price: Price | None
    mode: str = ""
    at: datetime | None = None
    stated: Decimal | None = None
    us_only: bool = False  # this and the next two are kept only in a reading, for `reprice`
    details: dict[str, int] | None = None
    provider: str | None = None
    subagent: str = ""  # and this for reports

    @property
    def cost(self) -> Decimal:
        """The least that it is known to have cost."""
        priced = ZERO if self.price is None else self.price.of(self.tokens)
        return max(priced, self.stated) if self.stated else priced


class Charge(NamedTuple):
    """What one call adds to a tree. With no model: the part of an agent's own total that no call explains.

    `call` names it across trees, and `earlier` is what this tree had of it before. If a resume or a fork has brought it
    here from another tree, that tree is `counted_by`, and had `counted` so much of it.
    """

    model: str | None
    cost: Decimal
    tokens: int
    at: datetime | None = None
    call: str | None = None
    earlier: Decimal = ZERO
    counted_by: str | None = None
    counted: Decimal = ZERO
    in_full: bool = False  # the gateway saw it paid for, or may yet, so no other tree can stand in for it
    corrects: int | None = None  # the seq of what it is a correction to. Only such a charge can be negative

    @property
    def repeated(self) -> Decimal:
        return min(self.cost, max(ZERO, self.counted - self.earlier)) if self.counted else ZERO

    @property
    def net(self) -> Decimal:
        """What it adds to a total across trees."""
        return self.cost - self.repeated

    @property
    def net_tokens(self) -> int:
        return 0 if self.counted_by else self.tokens


class Extent(NamedTuple):
    """What an unknown cost could be part of: the models and the time span of its session. Empty is any."""

    models: tuple[str, ...] = ()
    first: datetime | None = None
    last: datetime | None = None


class RecordedCall(Struct, frozen=True, array_like=True, gc=False):
    """A call in the index. `price` is a place in `CallIndex.prices`, which keeps a snapshot small."""

    session: str
    model: str
    mode: str
    tokens: Tokens
    price: int | None
    stated: Decimal | None = None
    minute: int | None = None  # the earliest time that a transcript gave it, in minutes since 1970
    final: bool = False  # the gateway saw its last counts, which may be lower than those that a transcript has


class SessionCost(NamedTuple):
    """One session: the sum of its calls, and its cost, which is higher where the agent's own total says so."""

    calls: Decimal = ZERO
    cost: Decimal = ZERO
    last_total: Decimal = ZERO  # the latest that a spend stated
    before_restart: Decimal = ZERO  # what such totals had reached before they began again from zero
    own_total: Decimal = ZERO  # the `OwnTotal` that was last recorded


class OwnTotal(NamedTuple):
    """An agent's total as a transcript gave it. The calls may hide it, until a correction makes them cheaper."""

    amount: Decimal
    borrowed: Decimal = ZERO  # the part of it that other sessions pay for
    later: tuple[str, ...] = ()  # the session's calls so far that it does not include


class CallIndex(Struct, frozen=True):
    entries: Layered[RecordedCall] = Layered()
    prices: list[Price] = []
    sessions: dict[str, SessionCost] = {}
    has_stated: bool = False  # some spend has stated a call's cost, as the gateway's do
    providers: dict[str, dict[str, str]] = {}  # by session and model, who billed the gateway's latest call

    def price_of(self, entry: RecordedCall) -> Price | None:
        return None if entry.price is None else self.prices[entry.price]

    def cost_of(self, session: str) -> Decimal:
        return self.sessions.get(session, SessionCost()).cost

    def call(self, call_id: str) -> Call:
        entry = self.entries[call_id]
        price = self.price_of(entry)
        return Call(CallId(call_id), entry.session, entry.model, entry.tokens, price, entry.mode, None, entry.stated)

    def merged(self, call: Call) -> Call:
        """A call that the index has keeps its session and its first price, and only grows."""
        if call.id not in self.entries:
            return call
        old = self.call(call.id)
        if self.entries[call.id].final:
            return old._replace(at=call.at)
        stated = max((amount for amount in (old.stated, call.stated) if amount is not None), default=None)
        tokens, price = old.tokens.at_least(call.tokens), old.price or call.price
        return old._replace(model=old.model or call.model, tokens=tokens, price=price, at=call.at, stated=stated)

    def including(self, calls: Iterable[Call], sessions: Mapping[str, SessionCost], final: bool = False) -> "CallIndex":
        added: dict[str, RecordedCall] = {}
        index = CallIndex(self.entries, list(self.prices), self.sessions | dict(sessions))
        pending = CallIndex(Layered(added), index.prices)
        places = {price: place for place, price in enumerate(self.prices)}
        for call in calls:
            earlier = pending if call.id in added else index
            call, old = earlier.merged(call), earlier.entries.get(call.id)
            place = None if call.price is None else places.setdefault(call.price, len(index.prices))
            if call.price and place == len(index.prices):
                index.prices.append(call.price)
            minutes = call.at and int(call.at.timestamp()) // 60, old and old.minute
            minute = min((each for each in minutes if isinstance(each, int)), default=None)
            names = intern(call.session), intern(call.model), intern(call.mode)  # or each call has its own copies
            added[call.id] = RecordedCall(
                *names, call.tokens, place, call.stated, minute, final or bool(old and old.final)
            )
        has_stated = self.has_stated or any(entry.stated is not None for entry in added.values())
        return CallIndex(self.entries | added, index.prices, index.sessions, has_stated, self.providers)

    def billed_by(self, provider: str, call: Call) -> "CallIndex":
        by_model = self.providers.get(call.session, {})
        if not call.session or by_model.get(call.model) == provider:
            return self
        return replace(self, providers=self.providers | {call.session: by_model | {call.model: provider}})

    def corrected(self, costs: Mapping[str, Decimal], prices: Mapping[str, Price]) -> "CallIndex":
        """A call that is given no new price has its cost stated for good."""
        table, entries = list(self.prices), {}
        for call_id, cost in costs.items():
            entry, price = self.entries[call_id], prices.get(call_id)
            if (price or Price()) not in table:
                table.append(price or Price())
            stated, final = None if price and entry.stated is None else cost, entry.final or not price
            entries[call_id] = replace(entry, price=table.index(price or Price()), stated=stated, final=final)
        return replace(self, entries=self.entries | entries, prices=table)


def price_name(model: str, mode: str = "", provider: str | None = None) -> str:
    """The key under `prices:` in the settings."""
    return " ".join(filter(None, (model, mode, provider and f"on {provider}")))


def no_price(name: str) -> str:
    return f"no price for model {name}"
