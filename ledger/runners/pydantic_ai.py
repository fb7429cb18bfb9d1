"""A pydantic-ai capability that keeps an agent inside a run's budget."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

from anyio import CancelScope, get_cancelled_exc_class, to_thread
from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, WrapModelRequestHandler
from pydantic_ai.messages import ModelResponse, NativeToolCallPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.usage import RequestUsage

from ledger.api import Run
from ledger.api.warning import warn_of_caps
from ledger.common.errors import Blocked, InvalidInput
from ledger.common.money import round_up
from ledger.pricing.prices import current_prices
from ledger.providers.hosts import is_provider, is_relay, provider_at
from ledger.providers.models import family_of, may_name_a_deployment, on_makers_cloud, unmarked
from ledger.providers.registry import BY_NAME
from ledger.providers.service_tiers import tier_of
from ledger.providers.usage import Options, observed, spend, split_prompt
from ledger.rules.budget.call_ids import CallId, as_given
from ledger.rules.budget.calls import ObservedCall, Tokens
from ledger.rules.policy.fields import Stage
from ledger.views.activity import StatedCall

RUNNER = "pydantic-ai"

# The rest of a usage's counts are details. Those of text, reasoning and tool prompts cost what their totals do.
_PLAIN = {
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_5m_tokens",
    "cache_write_1h_tokens",
    "web_searches",
    "unmeasured_requests",
}
_ORDINARY = {"text", "reasoning", "tool"}
_VERTEX = "google-cloud", "google-vertex"
_PROVIDERS = {"bedrock": "aws", "bedrock-mantle": "aws", "xai": "x-ai"} | dict.fromkeys(_VERTEX, "google")


@dataclass
class Budget(AbstractCapability[Any]):
    """Counts an invocation for each agent run and a step for each model request, and raises `Blocked` to stop one.

    The ledger is used from a worker thread, so the event loop never waits for the disk or a lock.
    """

    run: Run
    stage: Stage = "work"
    unit: str | None = None

    async def before_run(self, ctx: RunContext[Any]) -> None:
        await self._check(count="invocation")

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        since = await self._check(count="step", underway=True)
        cancelled, answer = False, None
        try:
            answer = await handler(request_context)
            return answer
        except get_cancelled_exc_class():
            cancelled = True
            raise
        finally:
            with CancelScope(shield=True):  # the money is spent, whether or not anyone still wants the answer
                await to_thread.run_sync(self._record, request_context, answer, cancelled, since)

    async def _check(self, **options: Any) -> int:
        """The seq of the check, once it is allowed."""
        check = partial(self.run.check, self.stage, unit=self.unit, runner=RUNNER, estimate_unknown=True, **options)
        if not (decision := await to_thread.run_sync(check)).allowed:
            raise Blocked(decision)
        warn_of_caps(str(self.run._client.address), decision, stacklevel=1)
        return decision.seq

    def _record(self, request: ModelRequestContext, answer: ModelResponse | None, cancelled: bool, since: int) -> None:
        settled = {call.id: call for call in self.run._client.activity(self.run.name, since).stated}
        try:
            billed = list(_billed(request))
            is_all = not cancelled or bool(request._usage_responses)  # else the provider may have gone on without us
        except AttributeError:  # this release of pydantic-ai keeps them elsewhere
            billed, is_all = [answer] if answer else [], False
        for response in billed:
            self.run.spend(**self._options(response), call_id=_take_id(response, settled), unit=self.unit)
        if not is_all:
            self.run.spend(unknown_cost=True, model=request.model.model_name, unit=self.unit)

    def _options(self, response: ModelResponse) -> Options:
        usage, model, said = response.usage, response.model_name or "unknown", response.provider_details or {}
        provider, model = _provider(response), on_makers_cloud(model) if response.provider_name in _VERTEX else model
        tokens, detail = _tokens(usage), _detail(usage) | _tool_fees(response)
        tier = tier_of(said.get("speed"), said.get("service_tier"), said.get("traffic_type"))
        cut = response.state != "complete" and not response.finish_reason
        whole = not (cut or usage.unmeasured_requests)
        options = spend(observed(model, tokens, detail, tier, said.get("inference_geo")), whole=whole)
        options |= {"provider": provider} if provider else {}
        if may_name_a_deployment(response.provider_response_id, provider):
            return options | {"deployment": True}  # the framework's own cost goes by that name too
        if not usage.cost:
            return options
        try:
            prices = current_prices(self.run._client.project).on(provider)
            cost = round_up(usage.cost * (100 - prices.discount_of(model)) / 100)
            priced = prices.of(ObservedCall(model, "", tokens)) is not None
        except InvalidInput:  # the spend will report the settings' mistake
            return options | {"at_least": round_up(usage.cost)}
        # The framework knows some prices that we do not. But it takes the unusual for standard, and a relay for the
        # provider whose API it speaks.
        usual = not options.keys() & {"unknown_cost", "tier", "us_only", "detail", "web_searches"}
        return options | {"cost" if usual and not (priced or is_relay(provider or "")) else "at_least": cost}


def _provider(response: ModelResponse) -> str | None:
    """The address comes before the name, which may only be that of the API that the host speaks."""
    if is_provider(chosen := getattr(response, "pricing_provider", None) or ""):
        return chosen
    name = _PROVIDERS.get(response.provider_name or "", response.provider_name or "")
    host = provider_at(url) if "://" in (url := response.provider_url or "") else None
    if host and (not is_relay(host) or name in ("openai", "anthropic") or not is_provider(name)):
        return host
    return name if is_provider(name) else None


def _billed(request: ModelRequestContext) -> Iterator[ModelResponse]:
    """All that pydantic-ai counted for a request. Its public hooks miss what was rejected, replaced or cut short."""
    responses = request._usage_responses
    attempts = [attempt for response in responses for attempt in response.failed_attempts or ()]
    for attempt in (*attempts, *request._usage_attempts):
        if attempt.usage is not None:
            failed = attempt.outcome == "error"
            alike = (each.provider_url for each in responses if each.provider_name == attempt.provider_name)
            yield ModelResponse(
                [],
                usage=attempt.usage,
                model_name=attempt.model_name,
                provider_name=attempt.provider_name,
                provider_url=next(alike, None),
                state="interrupted" if failed else "complete",
            )
    yield from responses


def _take_id(response: ModelResponse, settled: dict[str, StatedCall]) -> str | None:
    """The call's id, if a gateway has settled it meanwhile. A failed attempt has only its counts to go by."""
    for call_id, call in settled.items():
        is_alike = (unmarked(call.model), call.tokens) == (response.model_name, _tokens(response.usage))
        own_id = response.provider_response_id
        if as_given(CallId(call_id)) == own_id if own_id else is_alike:
            del settled[call_id]
            return call_id
    return None


def _tokens(usage: RequestUsage) -> Tokens:
    """Each of pydantic-ai's counts includes its dearer and cheaper kinds."""
    read, written, hour = usage.cache_read_tokens, usage.cache_write_tokens, usage.cache_write_1h_tokens
    prompt = max(usage.input_tokens, read + written)
    return split_prompt(prompt, usage.output_tokens, read, written, getattr(usage, "web_searches", 0), hour)


def _tool_fees(response: ModelResponse) -> dict[str, int]:
    provider = BY_NAME.get(family_of(response.model_name or "") or "")
    tools = [part.tool_name for part in response.parts if isinstance(part, NativeToolCallPart)]
    return dict(provider.tool_fees(tools)) if provider else {}


def _detail(usage: RequestUsage) -> dict[str, int]:
    counts = {name: ceil(value) for name, value in vars(usage).items() if isinstance(value, int | float)}
    detail = {
        name: count for name, count in counts.items() if name not in _PLAIN and not _ORDINARY & set(name.split("_"))
    }
    # An advisor is another model, which pydantic-ai neither names nor prices.
    return detail | {name: count for name, count in usage.details.items() if name.startswith("advisor_")}
