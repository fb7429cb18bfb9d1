"""Microsoft's Azure: Claude on Foundry, and OpenAI's models. A request names a deployment, which may be any model."""

from decimal import Decimal
from typing import TYPE_CHECKING

from ledger.providers import anthropic, openai
from ledger.providers.provider import Api, Cloud, Provider, Routes, under

if TYPE_CHECKING:
    from ledger.providers.account import Account


def _azure_routes() -> Routes:
    from ledger.providers.azure.deployments import Chat, DeployedEmbeddings

    return {
        r"POST /openai(/v1|/deployments/\w[\w.-]*)/chat/completions": Chat,
        r"POST /openai/deployments/\w[\w.-]*/embeddings": DeployedEmbeddings,
        **under("/openai(/v1)?(?!/chat)", openai.API.routes()),
    }


def _foundry() -> "type[Account]":
    from ledger.providers.azure.account import Foundry

    return Foundry


def _azure() -> "type[Account]":
    from ledger.providers.azure.account import AzureOpenAi

    return AzureOpenAi


FOUNDRY = Api(
    name="foundry",
    url="https://RESOURCE.services.ai.azure.com/anthropic",
    url_variables=("ANTHROPIC_FOUNDRY_BASE_URL",),
    billed_by="azure",
    cloud=Cloud(account=_foundry, switches=("CLAUDE_CODE_USE_FOUNDRY",), host_variable="ANTHROPIC_FOUNDRY_RESOURCE"),
    routes=anthropic.API.routes,
    error=anthropic.API.error,
    key_header="x-api-key",
    key_variables=("ANTHROPIC_FOUNDRY_API_KEY",),
    bearer_variable="ANTHROPIC_FOUNDRY_AUTH_TOKEN",
)
AZURE = Api(
    name="azure",
    url="https://RESOURCE.openai.azure.com",
    url_variables=("AZURE_OPENAI_ENDPOINT",),
    billed_by="azure",
    cloud=Cloud(account=_azure),
    routes=_azure_routes,
    billed_elsewhere=openai.API.billed_elsewhere,
    error=openai.API.error,
    key_header="api-key",
    key_parameters=("api-key",),
    key_variables=("AZURE_OPENAI_API_KEY",),
    bearer_variable="AZURE_OPENAI_AD_TOKEN",
)
PROVIDER = Provider(
    name="azure",
    title="Azure",
    models=r"(?!)",  # it only resells
    deployment_factor=Decimal("1.1"),  # no answer shows whether a deployment is kept to a data zone
    echoes_deployments=True,
    bills_the_name_asked=True,
    apis=(FOUNDRY, AZURE),
)
