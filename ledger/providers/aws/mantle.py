"""The makers' own APIs as Bedrock serves them, where a header or the region can raise the price."""

from ledger.providers.anthropic.messages import Messages
from ledger.providers.call import Host, ModelCall
from ledger.providers.cloud_call import CloudCall
from ledger.providers.models import is_in_unlisted_place


class _OnBedrock(CloudCall):
    def tiers_outside_the_body(self) -> list[str]:
        """A guardrail has a fee that no answer shows, so it needs a price in the settings."""
        tiers = self.header("x-amzn-bedrock-service-tier") + self.header("x-amzn-bedrock-performanceconfig-latency")
        return tiers + (["guardrail"] if self.header("x-amzn-bedrock-guardrailidentifier") else [])

    def going_to(self, host: Host) -> None:
        super().going_to(host)
        if is_in_unlisted_place(f"{self.model} {host.url}", "aws"):
            self.add_tiers("govcloud")


class MantleMessages(_OnBedrock, Messages):
    def read(self) -> None:
        super().read()
        self.us_only = self.region == "us"  # the model's id says where it runs, and has that price


def on_mantle(kind: type[ModelCall]) -> type[ModelCall]:
    return type(f"Mantle{kind.__name__}", (_OnBedrock, kind), {})
