"""`/metrics`. The ledger's figures are read at each scrape, so all servers of one store give the same ones."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import get_args

from prometheus_client import CollectorRegistry, Histogram
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import Response

from ledger.common.errors import Building
from ledger.engine.boundary import Caller
from ledger.rules.access.roles import require
from ledger.rules.budget.state import Phase
from ledger.service.api import respond, route
from ledger.service.service import Service
from ledger.service.visible import Visible
from ledger.views.caps import CapView
from ledger.views.totals import Total, summed
from projections.queries.caps import CapsNow
from projections.queries.tally import FleetTally, tally

MOST_MODELS = 100
OTHER_MODELS = "(other)"
_BUCKETS = 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15


def latency_histogram() -> Histogram:
    about = "How long this server took to answer."
    return Histogram("runtab_request_duration_seconds", about, ["route", "status"], buckets=_BUCKETS, registry=None)


@dataclass(eq=False)
class Figures:
    """A Prometheus collector."""

    ledger: Visible

    def collect(self) -> Iterator[Metric]:
        caps, now = CapsNow(self.ledger), self.ledger.now()
        about = "How much of the ledger has been read for reports. Below 1, spending and runs are left out."
        try:
            counted = self.ledger.read(lambda db: tally(db, caps, now))
        except Building as building:
            yield Gauge("runtab_projection_progress_ratio", about, building.done)
        else:
            yield Gauge("runtab_projection_progress_ratio", about, 1)
            yield from _spend(counted.by_model)
            yield from _runs(counted)
        yield from _caps(caps.all)


def _spend(by_model: dict[str | None, Total]) -> Iterator[Metric]:
    """Callers choose the models' names, so only the dearest get a series of their own."""
    named = sorted(filter(None, by_model), key=lambda model: (-by_model[model].at_least, model))
    kept = {None, *named[:MOST_MODELS]}
    series: defaultdict[str, list[Total]] = defaultdict(list)
    for model, cost in by_model.items():
        series[model or "" if model in kept else OTHER_MODELS].append(cost)
    least = Gauge("runtab_spend_at_least_dollars", "The least that was spent.", labels=["model"])
    most = Gauge("runtab_spend_at_most_dollars", "The most that was spent, or +Inf.", labels=["model"])
    for label, costs in sorted(series.items()):
        cost = summed(costs)
        least.add_metric([label], _number(cost.at_least))
        most.add_metric([label], _number(cost.at_most))
    yield from (least, most)


def _number(amount: Decimal | None) -> float:
    return math.inf if amount is None else float(amount)


def _runs(counted: FleetTally) -> Iterator[Metric]:
    states = Gauge("runtab_runs", "Run trees.", labels=["state"])
    for state in get_args(Phase):
        states.add_metric([state], counted.states.get(state, 0))
    yield states
    yield Gauge("runtab_waiting_runs", "Run trees that wait for a person.", counted.waiting)
    yield Gauge("runtab_unknown_costs", "Unbounded costs, and histories that cannot be read.", counted.unknown)


def _caps(caps: list[CapView]) -> Iterator[Metric]:
    for name, field, about in (
        ("amount_dollars", "amount", "What a cap allows in this period, with its extensions."),
        ("spend_at_least_dollars", "at_least", "The least that was spent under a cap in this period."),
        ("spend_at_most_dollars", "at_most", "The most that was spent under it. +Inf if nothing bounds it."),
        ("held_dollars", "held", "What is held under a cap for work that is under way."),
        ("reserved_dollars", "reserved", "What stays reserved under a cap for calls of unknown cost."),
        ("spend_known", "known", "1 if the spending under a cap is all known, else 0."),
    ):
        gauge = Gauge(f"runtab_cap_{name}", about, labels=["cap", "value"])
        for cap in caps:
            gauge.add_metric([cap.name, cap.value or ""], _number(cap[field]))
        yield gauge


async def metrics(request: Request, service: Service, who: Caller) -> Response:
    require(who.token, "read_events")
    registry = CollectorRegistry()
    registry.register(Figures(Visible(service, who)))
    registry.register(request.app.state.latency)
    encode, kind = choose_encoder(request.headers.get("accept", ""))
    return respond(await service.readers.run(lambda: encode(registry)), kind=kind)


ROUTES = [route("/metrics", "GET", metrics)]
