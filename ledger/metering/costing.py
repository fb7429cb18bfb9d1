"""What each call in some transcripts cost, with no ledger."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from ledger.agents import registry
from ledger.common.errors import InvalidInput
from ledger.metering.forks import Branch, branches
from ledger.metering.parallel import read_ahead
from ledger.metering.ranges import ranges_in
from ledger.metering.scan import Scan, scan_with
from ledger.metering.unrecorded import time_of, unrecorded
from ledger.pricing.prices import Prices, current_prices
from ledger.rules.budget.call_ids import CallId
from ledger.rules.budget.calls import Call, CallIndex, Extent, Price, Tokens, no_price, price_name
from ledger.rules.budget.counting import count
from ledger.system import cache
from ledger.system.environment import cache_folder
from ledger.system.side_files import SideFiles
from ledger.transcripts.gaps import file_of
from ledger.transcripts.reader import TranscriptReader
from ledger.transcripts.watch import Listings, Watch
from ledger.views.cache_misses import Conversation, lost_on
from ledger.views.subagents import agent_type

_UNDATED = datetime.min.replace(tzinfo=UTC)


class Origin(Struct, frozen=True, array_like=True, gc=False):
    session: str
    agent: str
    project: str | None


class Item(Struct, frozen=True, array_like=True, gc=False):
    """One call or, with no model, the part of an agent's own total that no call explains."""

    origin: Origin
    model: str | None
    at: datetime | None
    cost: Decimal
    tokens: Tokens = Tokens()
    agent_type: str | None = None
    missed: Decimal | None = None  # what it lost, if it was a cache miss


class PlacedGap(NamedTuple):
    """A reason why the cost may be higher, and where that cost could belong. What is left empty could be anything."""

    source: str
    reason: str
    origins: tuple[Origin, ...] = ()
    models: tuple[str, ...] = ()
    first: datetime | None = None
    last: datetime | None = None
    unpriced: bool = False
    margin: Decimal | None = None  # how much higher, if anything bounds it


class Costing(NamedTuple):
    items: list[Item]
    gaps: list[PlacedGap]


class _Saved(NamedTuple):
    edition: str  # of the prices
    watch: Watch
    scanned: str  # a fingerprint
    costing: Costing


def cost_of_transcripts(paths: Sequence[Path], project: Path) -> Costing:
    """The same files are not scanned twice, and the same calls are not priced twice."""
    costs = SideFiles(cache_folder() / "costs", days=30)
    file, edition = costs.path(repr(paths)), current_prices(project).edition
    earlier = saved if (saved := cache.load(file, _Saved)) and saved.edition == edition else None
    if earlier and earlier.watch.is_unchanged(Listings(), time.time()):
        return earlier.costing
    reader = TranscriptReader(registry.formats())
    found = scan_with(reader, paths, ahead=partial(read_ahead, meanwhile=partial(_load_prices, project)))
    scanned = cache.fingerprint(found)
    costing = earlier.costing if earlier and earlier.scanned == scanned else _priced(found, project)
    cache.save(file, _Saved(edition, reader.watch, scanned, costing))
    costs.prune()
    return costing


def _load_prices(project: Path) -> None:
    """So much that is new nearly always has a model or a day whose rates are not cached."""
    from ledger.pricing.price_list import in_use
    from ledger.pricing.rates import own_prices

    with suppress(InvalidInput):  # it is raised again if a call needs a price
        own_prices(project)
        in_use()


def _priced(found: Scan, project: Path) -> Costing:
    ordered, prices = branches(found.sessions), current_prices(project)
    priced, totals, _ = unrecorded(CallIndex(), [each.session for each in ordered], lambda call, _: prices.of(call))
    calls = {call.id: call for call in priced}
    origins = {call_id: _origin(branch) for branch in ordered for call_id in branch.own}
    families: dict[str, list[Branch]] = defaultdict(list)
    for branch in ordered:
        families[branch.session.id].append(branch)
    types = {subagent: kind for session in found.sessions for subagent, kind in session.subagents.items()}
    missed = dict(_misses(priced, origins))
    items = [
        Item(origins[c.id], c.model, c.at, c.cost, c.tokens, agent_type(c.subagent, types), missed.get(c.id))
        for c in priced
    ]
    for session, total in totals.items():
        own = [calls[call_id] for branch in families[session] for call_id in branch.own]
        origin = _origin(max(families[session], key=lambda branch: branch.session.total or 0))
        charges = count(CallIndex(), own, {session: total}).charges
        items += [Item(origin, None, charge.at, charge.cost) for charge in charges if charge.model is None]
    return Costing(items, [*_gaps(found, ordered), *_unpriced(priced, origins), *_ranges(ordered, prices)])


def _misses(calls: list[Call], origins: dict[CallId, Origin]) -> Iterator[tuple[CallId, Decimal]]:
    """One that has no price is a gap already."""
    conversations: dict[tuple[str, str], Conversation] = defaultdict(Conversation)
    for call in sorted(calls, key=lambda call: call.at or _UNDATED):
        key = origins[call.id].session, call.subagent
        conversations[key], missed = conversations[key].then(call.model, call.mode, call.tokens)
        if missed:
            yield call.id, lost_on(missed, call.price or Price())


def _origin(branch: Branch) -> Origin:
    return Origin(branch.name, branch.session.agent, branch.session.project)


def _gaps(found: Scan, ordered: list[Branch]) -> Iterator[PlacedGap]:
    origins = {branch.session.path: _origin(branch) for branch in ordered}
    for gap in found.gaps:
        owners = tuple(origins[path] for path in found.owners.get(gap, ()))
        yield PlacedGap(file_of(gap), gap.text, owners, *found.extents.get(gap, Extent()))


def _ranges(ordered: list[Branch], prices: Prices) -> Iterator[PlacedGap]:
    """One for each call, so that its margin goes to its own rows. A copy of a call adds none."""
    taken: set[str] = set()
    for branch in (branch for branch in ordered if branch.session.may_be_filled):
        session, origins = branch.session, (_origin(branch),)
        unanswered, unsplit = (
            {key: call for key, call in calls.items() if key not in taken}
            for calls in (session.unanswered, session.unsplit)
        )
        taken.update(unanswered, unsplit)
        own = session._replace(unanswered=unanswered, unsplit=unsplit)
        for gap, parts in ranges_in(name := Path(session.path).name, [own], lambda: prices):
            for call, margin in parts:
                models, at = () if call.model == "unknown" else (call.model,), time_of(call)
                yield PlacedGap(name, gap.text, origins, models, at, at, margin=margin)


def _unpriced(calls: list[Call], origins: dict[CallId, Origin]) -> Iterator[PlacedGap]:
    for call in sorted((call for call in calls if call.price is None), key=lambda call: (call.model, call.mode)):
        from ledger.views.advice import how_to_price  # slow to import, and seldom needed

        name = price_name(call.model, call.mode)
        reason = f"{no_price(name)}; {how_to_price(name)}"
        yield PlacedGap(call.model, reason, (origins[call.id],), (call.model,), call.at, call.at, unpriced=True)
