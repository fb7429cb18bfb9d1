"""The options of a request that raise its price. Each stands unless the answer names something else."""

from typing import NamedTuple

from ledger.providers.service_tiers import DISCOUNTED, states_a_tier, tier_of
from ledger.providers.usage import UNSTATED_REGIONS


class Asked(NamedTuple):
    tiers: list[tuple[str, str]]  # each model with its tier, the request's own first
    region: str | None
    one_hour_cache: bool
    may_search: bool

    @property
    def model(self) -> str:
        return self.tiers[0][0]

    def tier(self, *answered: object, model: object = None) -> str:
        """`model` is the answer's name for one of several models. If it is none of them, any of their tiers stands."""
        if states_a_tier(*answered):
            return tier_of(*answered)
        named = [tier for name, tier in self.tiers if str(model).startswith(name)] if model else [self.tiers[0][1]]
        # A discount counts only if the answer confirms it.
        return tier_of(*(tier for tier in named or (tier for _, tier in self.tiers) if tier not in DISCOUNTED))

    def where(self, answered: object) -> object:
        return self.region if answered in UNSTATED_REGIONS else answered
