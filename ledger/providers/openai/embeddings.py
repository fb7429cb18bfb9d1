"""OpenAI's embeddings."""

from ledger.providers.call import ModelCall
from ledger.providers.embeddings import EmbeddingsMeter, EmbeddingsTally
from ledger.providers.meter import PriceOptions
from ledger.providers.usage import Json


class ListTally(EmbeddingsTally):
    def assuming(self, asked: PriceOptions) -> Json:
        return self.response | {"object": "list"}


class Embeddings(ModelCall):
    tally, meter_kind = ListTally, EmbeddingsMeter
    output_cap = 0

    def read(self) -> None:
        self.model = self.named_model()
