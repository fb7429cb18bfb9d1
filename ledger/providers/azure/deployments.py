"""OpenAI's APIs on Azure, where a deployment in the path takes the place of the model in the body."""

import re

from ledger.common.errors import InvalidInput
from ledger.providers.call import ModelCall, checked_name
from ledger.providers.openai.chat import ChatCompletion
from ledger.providers.openai.embeddings import Embeddings


class _Deployed(ModelCall):
    def named_model(self) -> str:
        found = re.match(r"/openai/deployments/([^/]+)/", self.path)
        return checked_name(found[1]) if found else super().named_model()


class Chat(_Deployed, ChatCompletion):
    def read(self) -> None:
        if self.fields.has("data_sources"):  # Azure would search and embed with the resource's own identity
            raise InvalidInput("runtab's gateway refuses data_sources: it cannot tell the cost from the answer")
        super().read()


class DeployedEmbeddings(_Deployed, Embeddings):
    pass
