"""Claude and Gemini on Vertex. Each takes its maker's body, and has the model and the location in the path."""

import re

from msgspec.json import encode

from ledger.providers.anthropic.messages import Messages
from ledger.providers.call import NOT_PROMPT, Counting, object_of
from ledger.providers.cloud_call import CloudCall
from ledger.providers.google.embeddings import EmbedContent, PredictionsMeter
from ledger.providers.google.generate import GenerateContent, model_of
from ledger.providers.models import on_makers_cloud
from ledger.providers.usage import Options

_ONE_PRICE_EVERYWHERE = re.compile(r"gemini-[12]\b|claude-3|claude-(sonnet|opus)-4(-1)?(@|$)")


class _OnVertex(CloudCall):
    def is_regional(self) -> bool:
        return bool(re.search(r"/locations/(?!global/)", self.path)) and not _ONE_PRICE_EVERYWHERE.match(self.model)


class RawPredict(_OnVertex, Messages):
    def named_model(self) -> str:
        return model_of(self.path, re.sub(r"(^|&)beta=true", "", self.query), self.fields)

    def tiers_outside_the_body(self) -> list[str]:
        return self.header("x-vertex-ai-llm-shared-request-type")

    def read(self) -> None:
        super().read()
        self.us_only = self.is_regional() or self.region == "us"

    def counting(self) -> Counting:
        request = object_of([b'"model":%b' % encode(self.model), *self.fields.without("model", *NOT_PROMPT)])
        return Counting(f"{self.path.rpartition('/')[0]}/count-tokens:rawPredict", "", request)


class VertexContent(_OnVertex, GenerateContent):
    def read(self) -> None:
        super().read()
        self.model = on_makers_cloud(self.model)
        # The answer names the tier that it got, so this one is only held for.
        if "priority" in map(str.lower, self.header("x-vertex-ai-llm-shared-request-type")):
            self.tier = "priority"

    def as_billed(self, spend: Options) -> Options:
        return super().as_billed(spend) | {"model": on_makers_cloud(spend["model"])}

    def counting(self) -> Counting:
        others = "model", "generation_config", "safety_settings", "tool_config", "labels", *NOT_PROMPT
        return super().counting()._replace(body=object_of(self.fields.without(*others)))


class VertexEmbedding(_OnVertex, EmbedContent):
    pass


class PredictEmbedding(VertexEmbedding):
    meter_kind = PredictionsMeter
