"""One resource on Azure. Without a key, a client's own Entra sign-in passes through."""

import re

from ledger.common.errors import InvalidInput
from ledger.providers.account import Account


class _Resource(Account):
    own_headers = ("azureml-",)  # one of these names another deployment than the request does


class Foundry(_Resource):
    def base_url(self, given: str | None) -> str:
        url = given or f"https://{self.required('the resource', 'ANTHROPIC_FOUNDRY_RESOURCE')}.services.ai.azure.com"
        return f"{url}/anthropic" if url.endswith(".azure.com") else url


class AzureOpenAi(_Resource):
    def base_url(self, given: str | None) -> str:
        if not given:
            raise InvalidInput("the gateway needs the resource's address; set AZURE_OPENAI_ENDPOINT")
        return re.sub(r"/openai(/v1)?$", "", given)
