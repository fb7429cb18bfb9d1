"""What a call through a cloud has beyond the maker's own: a price that its headers or its address choose."""

from collections.abc import Mapping

from ledger.providers.call import ModelCall
from ledger.providers.service_tiers import DISCOUNTED, tier_of
from ledger.providers.usage import Options


class CloudCall(ModelCall):
    """It comes before the maker's class among a call's bases. The answer shows neither of these, so both stand."""

    def __init__(self, path: str, query: str, headers: Mapping[str, str], body: bytes) -> None:
        self.headers = headers
        self._tiers: list[str] = []
        super().__init__(path, query, headers, body)

    def tiers_outside_the_body(self) -> list[str]:
        return []

    def is_regional(self) -> bool:
        """Whether it costs what a call that is kept in the US costs at its maker."""
        return False

    def header(self, name: str) -> list[str]:
        """Each of its values, since the cloud may heed any."""
        return [value.strip() for each, value in self.headers.items() if each == name]

    def read(self) -> None:
        super().read()  # type: ignore[safe-super]
        self.add_tiers(*self.tiers_outside_the_body())
        self.us_only |= self.is_regional()

    def add_tiers(self, *tiers: str) -> None:
        self._tiers += (tier for tier in tiers if tier.lower() not in DISCOUNTED)
        self.tier = tier_of(*self.tier.split("+"), *self._tiers)

    def as_billed(self, spend: Options) -> Options:
        tier = tier_of(*spend.get("tier", "").split("+"), *self._tiers)
        return spend | ({"tier": tier} if tier else {}) | ({"us_only": True} if self.is_regional() else {})
