"""The records by which the rest of runtab knows a provider and its APIs.

Every command loads every record, so a record imports its package's modules only inside its functions.
"""

from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from ledger.providers.account import Account
    from ledger.providers.bills import BillFormats
    from ledger.providers.call import ModelCall
    from ledger.providers.routes import FreeIf
    from ledger.providers.usage import Json, Options
    from ledger.rules.budget.quota import QuotaReadings

Routes = Mapping[str, "type[ModelCall] | FreeIf | None"]  # by a pattern for the method and path; `None` costs nothing


class Cloud(Struct, frozen=True, kw_only=True):
    """Of an API that has an address for each customer. The gateway serves it only once it is set up."""

    account: Callable[[], "type[Account]"]
    switches: tuple[str, ...] = ()  # variables that make a client use it
    host_variable: str | None = None  # names the host in place of a URL
    unsigned: str | None = None  # the variable with which a client leaves the signing to a gateway


class Api(Struct, frozen=True, kw_only=True):
    """One way to call a provider, as the gateway serves it."""

    name: str  # in the gateway's routes and settings
    url: str  # a cloud's is only an example
    url_variables: tuple[str, ...]  # that its clients read, the strongest first
    url_version: str = ""  # with which its clients' base URL ends; without one, they add the version themselves
    subscription_url: str | None = None  # if a sign-in is served at another address than a key
    billed_by: str | None = None  # a cloud's: who bills it where the settings name nobody, whatever the URL
    subscription_header: str | None = None  # that clients send only with such a sign-in
    cloud: Cloud | None = None
    routes: Callable[[], Routes]
    billed_elsewhere: Mapping[str, str] = {}  # patterns for the paths that are refused, by what to call them
    version_headers: tuple[str, ...] = ()  # which can change how a prompt is counted
    error: Callable[[int, str], object]  # the body for a status and a message
    quota: Callable[[Mapping[str, str]], "QuotaReadings"] = lambda headers: ()  # a subscription's, from an answer

    # Its keys.
    key_header: str
    key_parameters: tuple[str, ...] = ()  # of a query
    key_variables: tuple[str, ...]  # the usual one first
    bearer_variable: str | None = None  # is stronger than those, and goes in the `authorization` header
    key_words: tuple[str, ...] = ()  # a variable with one of these and `KEY` or `TOKEN` in its name holds a key
    key_prefix: str | None = None
    secret_variables: tuple[str, ...] = ()  # others that may have a key in them
    sign_in_variables: tuple[str, ...] = ()  # these lead to an account, which may also be for other things


class Rerouting(Struct, frozen=True, kw_only=True):
    """A provider's API answers some models with others, whose prices genai-prices then lists. Its cloud does not."""

    models: str
    after: datetime
    mark: str  # at the end of a model's name, for a call to the cloud


class Provider(Struct, frozen=True, kw_only=True):
    name: str  # in discounts, reports and `reconcile`
    title: str

    # Its models. Each pattern is for the start of a name in lower case.
    models: str
    open_models: str | None = None  # those that any host may serve; it alone sells or licenses the others
    resold_models: str | None = None  # another maker's, as they are named where this provider bills them
    unlisted_models: str | None = None  # those that genai-prices finds only if it is told the provider
    common_name: Callable[[str], str] = str  # one spelling for a model that has several; it leaves others alone
    output_caps: Mapping[str, int] = {}  # the first match is the most that the model can write in one answer
    search_rate: Decimal | None = None  # its dearest, for a thousand, where a price list has none
    us_only_factor: Decimal | None = None  # on its token rates, for a call that is kept in the US
    cache_writes_cost_more: bool = False  # than input, where a price list has no rate for them
    rerouting: Rerouting | None = None

    # Others' models, where it resells them.
    makers_name: Callable[[str], str] = str  # without what it adds to one; it leaves others alone
    resale_factor: Callable[[str], Decimal] | None = None  # on the maker's price, where its own list lacks a model
    unlisted_places: str | None = None  # in a name or a URL, where it charges more than any list says
    deployment_factor: Decimal | None = None  # on any price but one that the settings give
    echoes_deployments: bool = False  # its Responses API may name the deployment, and not the model that ran
    bills_the_name_asked: bool = False  # which tells a price that the model's name in the answer does not

    # Its answers.
    spends: Callable[["Json"], "dict[str, Options] | None"] = lambda answer: None  # by step, "" first; or another's
    tool_fees: Callable[[Collection[str]], Mapping[str, int]] = lambda tools: {}  # that no usage shows, by tools' names
    answer_fields: Mapping[str, str] = {}  # its own words for `id`, `model` and `created`, in snake_case

    # Its exported costs, if `reconcile` reads them.
    bills: Callable[[], "BillFormats"] | None = None

    apis: tuple[Api, ...] = ()


def under(prefix: str, routes: Routes) -> Routes:
    """The same routes, with that pattern in place of `/v1`."""
    return {pattern.replace(" /v1/", f" {prefix}/", 1): route for pattern, route in routes.items()}


def for_status(words: Mapping[int, str], status: int) -> str:
    """A provider's word for an error. A status that has none takes that of 400 or 500."""
    return words.get(status) or words[400 if status < 500 else 500]
