"""The gateway as an ASGI app, with a prefix for each upstream. It may be mounted."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from ledger.common.errors import InDoubt
from ledger.common.recent import Recent
from ledger.config.upstreams import Upstream
from ledger.gateway import forwarding
from ledger.gateway.admission import LedgerQueue, admitted, check_for
from ledger.gateway.attempts import Attempts
from ledger.gateway.counts import WORTH_COUNTING, PromptCounts, ask_provider, is_worth_counting
from ledger.gateway.downstream import Downstream
from ledger.gateway.encodings import decoded
from ledger.gateway.errors import ClientLeft, GatewayError, error_response, logger
from ledger.gateway.payers import FindPayer, KnownPayers
from ledger.gateway.quota import QuotaRecorder
from ledger.gateway.relay import Relay, pass_unmetered
from ledger.gateway.settlement import CallHold, Settlement, free_if_held
from ledger.gateway.waiting import Timing
from ledger.pricing.prices import Prices, current_prices
from ledger.pricing.windows import context_window
from ledger.providers.call import Host, ModelCall
from ledger.providers.prompt import Prompt
from ledger.providers.registry import MOST_COPIED
from ledger.providers.routes import FreeIf, RefusedRoute, Route, route_for
from ledger.rules.access.tokens import hash_of
from ledger.rules.budget.commands import Check
from ledger.views.answers import Decision


class _Read(NamedTuple):
    call: ModelCall
    prices: Prices
    prompt: Prompt | None


class Gateway:
    """Serve it with uvicorn's `ws="none"` and `lifespan="off"`, between `start()` and `close()`."""

    def __init__(
        self,
        upstreams: Mapping[str, Upstream],
        shorten: bool,
        project: Path,
        find_payer: FindPayer,
        timing: Timing | None = None,
    ) -> None:
        self._upstreams, self._shorten, self._project = upstreams, shorten, project
        self._ledger, self._payers = LedgerQueue(timing or Timing()), KnownPayers(find_payer)
        self._counts = PromptCounts()
        self._quota = QuotaRecorder(self._ledger)
        self._reject_usage_option: Recent[tuple[str, str], bool] = Recent(1000)  # by upstream and model
        self._calls: dict[asyncio.Task[None], Downstream] = {}

    async def start(self) -> None:
        """On the loop that will serve."""
        self._session = forwarding.new_session(self._ledger.timing)

    async def drain(self, seconds: float | None = None) -> None:
        """Wait until the calls in flight have settled, or for that long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._calls:
                    await asyncio.wait(list(self._calls))

    async def close(self) -> None:
        """A call that is still in flight is cut, and recorded as an unknown cost."""
        self._ledger.closing.set()
        for client in self._calls.values():
            client.gone.set()
        await self.drain()
        await self._session.close()
        self._ledger.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":  # so the server runs it with no lifespan, and leaves upgrades to it
            return
        client = Downstream(scope, receive, send, self._ledger.timing.reader)
        call = asyncio.create_task(self._answer(scope, client))  # it outlives a client that leaves
        self._calls[call] = client
        call.add_done_callback(lambda done: self._calls.pop(done).gone.set())
        await client.attend()

    async def _answer(self, scope: Scope, client: Downstream) -> None:
        name = scope["path"][1:].partition("/")[0]
        try:
            await self._pass_on(name, scope, client)
        except ClientLeft:
            pass
        except Exception as error:
            await self._tell_of(error, name, client)

    async def _tell_of(self, error: Exception, name: str, client: Downstream) -> None:
        upstream = self._upstreams.get(name)
        response = error_response(upstream.api if upstream else MOST_COPIED, error)
        if not client.has_begun:
            await client.begin(response.status_code, response.raw_headers)
            await client.write(bytes(response.body), is_last=True)

    async def _pass_on(self, name: str, scope: Scope, client: Downstream) -> None:
        ledger, headers = self._ledger, client.headers
        method, query = scope["method"], scope["query_string"].decode("latin-1")
        path = scope["path"].removeprefix(f"/{name}")
        if ledger.closing.is_set:
            raise GatewayError(503, "the gateway is stopping", may_retry=True)
        token, route = forwarding.token_in(headers, query), self._route(name, method, path, headers)
        known = self._payers.last_payer(token) if isinstance(route, type) else None
        payer = known or await ledger.in_thread(self._payers.check, token, headers)
        if isinstance(route, RefusedRoute):
            raise GatewayError(*route)
        path = self._upstreams[name].resolved(path)
        request = forwarding.outgoing(self._upstreams[name], method, path, query, headers)
        request, encoding = request._replace(body=await client.body()), headers.get("content-encoding")
        if isinstance(route, FreeIf):
            await ledger.in_thread(route.require, await ledger.in_thread(decoded, request.body, encoding))
        if not isinstance(route, type):
            return await pass_unmetered(self._session, request, client)

        owner, is_narrowed = hash_of(token), False

        @cache
        def read() -> _Read:
            plain = decoded(request.body, encoding)
            call = route(path, query, headers, plain)
            payer.on_request(plain)
            call.going_to(_host(self._upstreams[name], headers))
            prompt = call.prompt(owner) if is_worth_counting(call) else None
            return _Read(call, current_prices(self._project).on(self._upstreams[name].provider), prompt)

        @cache
        def check_when(is_narrowed: bool) -> Check:
            call, prices, _ = read()
            check = check_for(payer, call, prices, self._shorten, ledger.timing.hold)
            return check.model_copy(update={"whole_only": not is_narrowed and is_worth_counting(call)})

        def before_each_try() -> Check:
            self._payers.check(token, headers)  # it may have ended while the call waited
            return check_when(is_narrowed)

        async def narrow() -> bool:
            nonlocal is_narrowed
            if not check_when(is_narrowed).whole_only:
                return False
            await self._narrow(name, headers, read())
            return (is_narrowed := True)

        try:
            answer = await ledger.admit(payer, before_each_try, narrow, client.gone)
        except InDoubt as doubt:
            await self._tell_of(doubt, name, client)
            return await free_if_held(ledger, payer, doubt)
        call, prices, prompt = read()
        if isinstance(answer, Decision) and answer.remaining is not None:
            client.told[forwarding.REMAINING_HEADER] = f"{answer.remaining.normalize():f}"
        hold_id, lowered_to = admitted(payer, check_when(is_narrowed), answer)
        hold = CallHold(ledger, payer, hold_id)
        try:
            if client.gone.is_set:
                raise ClientLeft
            cap = call.output_cap if lowered_to is None else call.output_that_fits(prices, lowered_to)
            if self._reject_usage_option.get((name, call.model)):
                call.stream_filter = None
            attempts = Attempts(call, request, cap)
            settlement = Settlement(call, prices, attempts.cap)
        except Exception:
            await hold.free()
            raise

        def on_answer() -> None:
            if prompt:
                self._counts.note(prompt.digests[-1], call, settlement.meter)
            if attempts.dropped_usage_option:
                self._reject_usage_option[name, call.model] = True
            if attempts.cut_short(settlement.meter):
                logger.info("An answer in run %r was cut short to fit the budget", payer.run)
                payer.on_shortened()

        on_headers = partial(self._quota.record, payer, self._upstreams[name].api)
        await Relay(ledger, client, hold, settlement, attempts).run(self._session, on_headers, on_answer)

    async def _narrow(self, name: str, headers: Headers, read: _Read) -> None:
        """Bound the input by an earlier call's count, and ask the provider if that leaves much open."""
        ledger, call = self._ledger, read.call
        if read.prompt and (recalled := await ledger.in_thread(self._counts.recall, read.prompt, call)):
            call.bound_input(recalled.counted + recalled.uncounted)
            if recalled.uncounted <= WORTH_COUNTING:
                return
        if counting := await ledger.in_thread(call.counting):
            upstream = self._upstreams[name]
            request = forwarding.outgoing(upstream, "POST", counting.path, counting.query, headers)
            request = request.with_plain(counting.body)
            if tokens := await ask_provider(self._session, request, call, ledger.timing.counting):
                call.bound_input(tokens + counting.left_out)

    def _route(self, name: str, method: str, path: str, headers: Headers) -> Route:
        """`None` for one that costs nothing."""
        if name not in self._upstreams:
            return RefusedRoute(404, f"this gateway has upstreams only for: {', '.join(self._upstreams) or 'none'}")
        if (upstream := self._upstreams[name]).key_variable and not upstream.is_ready:
            return RefusedRoute(403, f"the gateway has no key for {name}; set {upstream.key_variable} where it starts")
        if "websocket" in headers.get("upgrade", "").lower():  # at this status, a client falls back to HTTP at once
            return RefusedRoute(426, "the gateway does not take WebSockets; use HTTP")
        if not forwarding.is_plain(path):
            return RefusedRoute(400, "the path has an empty segment, a dot segment or an unusual character")
        return route_for(upstream.api, method, path)


def _host(upstream: Upstream, headers: Headers) -> Host:
    """A relay may stand before a subscription. The header counts only where the client's own sign-in pays."""
    api = upstream.api
    is_subscription = upstream.url.rstrip("/") == api.subscription_url or (
        upstream.key is None and api.subscription_header is not None and api.subscription_header in headers
    )
    return Host(upstream.provider, partial(context_window, provider=upstream.provider), is_subscription, upstream.url)
