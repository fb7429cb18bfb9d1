"""A pydantic-ai capability that keeps an agent inside a run's budget."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from anyio import CancelScope, to_thread
from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import ModelRequestContext

from ledger.api import Run
from ledger.common.errors import Blocked
from ledger.policy.fields import Stage

RUNNER = "pydantic-ai"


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

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        await self._check(count="step", underway=True)
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        with CancelScope(shield=True):  # the money is spent, whether or not anyone still wants the answer
            await to_thread.run_sync(self._record, response)
        return response

    async def _check(self, **options: Any) -> None:
        check = partial(self.run.check, self.stage, unit=self.unit, runner=RUNNER, estimate_unknown=True, **options)
        if not (decision := await to_thread.run_sync(check)).allowed:
            raise Blocked(decision)

    def _record(self, response: ModelResponse) -> None:
        usage = response.usage
        spent = self.run.spend(
            model=response.model_name or "unknown",
            unknown_cost=not usage.input_tokens and not usage.output_tokens,
            # pydantic-ai's input count includes the cached tokens.
            input_tokens=max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens),
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            unit=self.unit,
        )
        if spent.cost is None and usage.cost:  # the framework knows the provider, and so some prices that we do not
            self.run.spend(usage.cost, model=response.model_name, unit=self.unit, resolves=spent.seq)
