"""Google's embeddings."""

import re
from typing import Any

from ledger.providers.call import ModelCall
from ledger.providers.embeddings import EmbeddingsMeter, EmbeddingsTally
from ledger.providers.estimates import blocks
from ledger.providers.google.generate import model_of
from ledger.providers.meter import Meter, PriceOptions
from ledger.providers.usage import Json, snake_case

_TOKEN_COUNT = re.compile(rb'"token_count"\s*:\s*(\d{1,9})(?=\D)')
_ALL_MEDIA = "image", "audio", "video"
_BILLED_AS = {"text": (), "image": ("image",), "application": ("image",), "audio": ("audio",)}


class EmbedTally(EmbeddingsTally):
    id_key, model_key = "responseId", "modelVersion"

    def assuming(self, asked: PriceOptions) -> Json:
        return self.response


class EmbedContent(ModelCall):
    tally, meter_kind = EmbedTally, EmbeddingsMeter
    camel_case = True
    output_cap = 0

    def read(self) -> None:
        requests = [self.fields, *self.fields.parts("requests")]
        self.model = model_of(self.path, self.query, *requests)
        for request in requests:
            for piece in map(snake_case, blocks(request.get("content", Any), "parts")):
                if isinstance(media := piece.get("inline_data") or piece.get("file_data"), dict):
                    media_type = snake_case(media).get("mime_type")
                    self.allow_for_attachment(media_type, media.get("data"))
                    kinds = _BILLED_AS.get(str(media_type).partition("/")[0], _ALL_MEDIA)
                    self.dear_kinds |= {f"input_{kind}_tokens" for kind in kinds}


class PredictionsMeter(EmbeddingsMeter):
    """Vertex's `predict` has no usage, but a count beside each vector."""

    _tokens = 0

    def feed(self, chunk: bytes) -> None:
        *counted, self._tail = _TOKEN_COUNT.split(self._tail[-100:] + chunk)
        self._tokens += sum(map(int, counted[1::2]))
        self._depth += chunk.count(b"{") - chunk.count(b"}")
        if not self._depth and b"}" in chunk:
            Meter.feed(self, b'{"usageMetadata":{"promptTokenCount":%d}}' % self._tokens)
