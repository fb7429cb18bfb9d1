"""Which spending an unknown cost could belong to. The SQL views ask the same of the `flags` table."""

from datetime import datetime
from typing import NamedTuple

from ledger.pricing.providers import family_of
from ledger.rules.budget.state import Flag, spend_source
from projections.times import is_sound


class Doubt(NamedTuple):
    """A flag's reach. With no `models` it is any model of the flag's source, and with no `span` any time of it."""

    models: tuple[str, ...] = ()
    families: tuple[str, ...] = ()
    span: tuple[datetime, datetime] | None = None

    def has_model(self, model: str | None) -> bool:
        if model is None:  # what a session's total has above its calls
            return bool(self.families) or not self.models
        return not self.models or model in self.models or family_of(model) in self.families

    def reaches_model(self, model: str | None) -> bool:
        """Even where its own source has no call to that model."""
        return bool(model and self.families) and self.has_model(model)

    def overlaps(self, first: datetime, last: datetime) -> bool:
        return self.span is None or (self.span[0] <= last and first <= self.span[1])


def doubt_of(flag: Flag) -> Doubt:
    extent = flag.extent
    if extent is None or flag.source == spend_source(flag.seq):  # a spend is the whole of its source
        return Doubt()
    models = tuple(sorted(extent.models))
    if flag.unpriced:  # its calls are all there, each with its own time
        return Doubt(models)
    # A call that is missing may have gone to another model of the same maker.
    families = tuple(sorted({family for model in models if (family := family_of(model))}))
    _, first, last = extent
    return Doubt(models, families, (first, last) if is_sound(first) and is_sound(last) and first <= last else None)
