"""Making a call that has its hold: the answer passes through as it comes, and is settled before its end does."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import aiohttp

from ledger.gateway.admission import LedgerQueue
from ledger.gateway.attempts import REJECTED, Attempts
from ledger.gateway.downstream import Downstream
from ledger.gateway.encodings import Decode, Undecodable, decoder
from ledger.gateway.errors import GatewayError
from ledger.gateway.forwarding import SHORTENED_HEADER, NeverSent, Outgoing, returned_headers
from ledger.gateway.settlement import CallHold, Settlement
from ledger.providers.account import NoCredentials

# The provider's own word that it did nothing. Any other error may be from a proxy that gave up on a call under way.
COST_NOTHING = frozenset({*range(300, 500), 500, 501, 503, 529}) - {408, 499}
LONGEST_TAIL = 2**20

Filter = Callable[[bytes], bytes]
OnHeaders = Callable[[Mapping[str, str]], Awaitable[None]]
OnAnswer = Callable[[], None]  # called before the client has the answer's end

_STREAMS = "text/event-stream", "application/vnd.amazon.eventstream"
_CUT = aiohttp.ClientError, TimeoutError
_NEVER_SENT = NeverSent, aiohttp.InvalidURL


async def pass_unmetered(session: aiohttp.ClientSession, request: Outgoing, client: Downstream) -> None:
    try:
        async with client.gone.interrupts(), await request.send(session) as response:
            await _pass_whole(request, response, client)
    except _CUT as error:
        raise _no_answer(error) from None


class Relay:
    def __init__(
        self,
        ledger: LedgerQueue,
        client: Downstream,
        hold: CallHold,
        settlement: Settlement,
        attempts: Attempts,
    ) -> None:
        self._ledger, self._client, self._hold, self._settlement = ledger, client, hold, settlement
        self._meter, self._attempts = settlement.meter, attempts
        self._status: int | None = None
        self._ending: asyncio.Future[None] | None = None
        self._decode: Decode | None = None

    async def run(self, session: aiohttp.ClientSession, on_headers: OnHeaders, on_answer: OnAnswer) -> None:
        """However it ends, the hold does too. To return with the answer unfinished is to abort the client."""
        self._hold.keep()
        try:
            async with self._ledger.closing.interrupts(), await self._send(session) as response:
                self._status = response.status
                await on_headers(response.headers)
                if response.status < 300:
                    await self._pass_metered(response, on_answer)
                else:
                    why = "an error left it open whether the model ran"
                    await self._end(self._hold.free() if response.status in COST_NOTHING else self._settle(why))
                    await _pass_whole(self._attempts.request, response, self._client)
        except _CUT as error:
            if self._ending is None:
                is_free = isinstance(error, _NEVER_SENT)
                await self._end(self._hold.free() if is_free else self._settle(self._why_cut(error)))
            raise _no_answer(error) from None
        finally:
            await (self._ending or self._settle("the gateway failed during the call"))

    async def _send(self, session: aiohttp.ClientSession) -> aiohttp.ClientResponse:
        attempts = self._attempts
        response = await attempts.request.send(session)
        while response.status in REJECTED and not self._client.gone.is_set and attempts.try_another():
            response.close()
            response = await attempts.request.send(session)
        if attempts.shortened_to:
            self._client.told[SHORTENED_HEADER] = str(attempts.shortened_to)
        return response

    async def _pass_metered(self, response: aiohttp.ClientResponse, on_answer: OnAnswer) -> None:
        client, body = self._client, response.content
        self._decode = decoder(response.headers.get("content-encoding"))
        headers = returned_headers(response)
        shown: Filter = bytes
        is_plain_stream = response.content_type == "text/event-stream" and "content-encoding" not in response.headers
        if (stream_filter := self._attempts.call.stream_filter) and is_plain_stream:
            shown, headers = stream_filter, [pair for pair in headers if pair[0] != b"content-length"]
        await client.begin(response.status, headers)
        tail = await self._pass_all_but_the_end(body, shown)
        if not body.at_eof():
            tail += await self._what_follows(body)
        on_answer()
        await self._end(self._settle(None if self._decode else "the answer could not be decompressed"))
        tail = shown(tail) + shown(b"")
        # A client takes a stream that is closed too early for a whole one, unless its connection breaks.
        is_whole = self._meter.is_finished or not self._decode or response.content_type not in _STREAMS
        if body.at_eof():
            return await client.write(tail, is_last=is_whole)
        await client.write(tail)
        with suppress(*_CUT if self._meter.is_finished else ()):
            while not client.gone.is_set and not body.at_eof():
                async with client.gone.interrupts():
                    await client.write(await body.readany())
        if is_whole:
            await client.write(b"", is_last=True)

    async def _pass_all_but_the_end(self, body: aiohttp.StreamReader, shown: Filter) -> bytes:
        while True:  # a second time if the client leaves, to read on without it
            async with self._client.writing() as write:
                while (chunk := await self._read(body)) and not (self._meter.is_finished or body.at_eof()):
                    await write(shown(chunk), False)
                return chunk

    async def _what_follows(self, body: aiohttp.StreamReader) -> bytes:
        """Some upstreams send their counts after the event that ends the answer."""
        rest = bytearray()
        with suppress(*_CUT):
            async with asyncio.timeout(self._ledger.timing.linger):
                while len(rest) < LONGEST_TAIL and (chunk := await self._read(body)):
                    rest += chunk
        return bytes(rest)

    async def _read(self, body: aiohttp.StreamReader) -> bytes:
        chunk = await body.readany()
        if chunk and self._decode:
            try:
                self._meter.feed(self._decode(chunk))
            except Undecodable:
                self._decode = None
        if body.at_eof() and self._decode:
            self._meter.close()
        return chunk

    def _why_cut(self, error: Exception) -> str:
        if self._ledger.closing.is_set:
            return "the gateway was stopped during the call"
        return "the upstream went silent" if isinstance(error, TimeoutError) else "the upstream broke the connection"

    async def _settle(self, why: str | None) -> None:
        """`why` is what went wrong around the answer. The meter knows what went wrong in it."""
        status = f"status {self._status}" if self._status else "no status came"
        await self._hold.settle(self._settlement.spends(f"{why or self._meter.fault} ({status})"))

    async def _end(self, ending: Awaitable[None]) -> None:
        """The answer is paid for, so a ledger that is down does not keep it from the client for good."""
        self._ending = asyncio.ensure_future(ending)
        await asyncio.wait([self._ending], timeout=self._ledger.timing.settle)


async def _pass_whole(request: Outgoing, response: aiohttp.ClientResponse, client: Downstream) -> None:
    if 300 <= response.status < 400 and response.status != 304:  # the client would follow it, past the gateway
        raise GatewayError(502, "the upstream answered with a redirect, which is not followed; check the gateway's url")
    error = await response.read() if response.status >= 400 else b""
    with suppress(*Undecodable):
        plain = (decoder(response.headers.get("content-encoding")) or bytes)(error)
        if any(secret.encode() in plain for secret in request.secrets):
            raise GatewayError(response.status, "the upstream's error quotes the gateway's key, so it is not passed on")
    await client.begin(response.status, returned_headers(response))
    async for chunk in response.content.iter_any():
        await client.write(chunk)
    await client.write(error, is_last=True)


def _no_answer(error: Exception) -> GatewayError:
    """In our own words, since the library's quote URLs and headers."""
    cause = error.__cause__
    if isinstance(cause, NoCredentials):
        return GatewayError(502, str(cause))
    if isinstance(cause, aiohttp.ClientSSLError):
        hint = "for a private CA, set NODE_EXTRA_CA_CERTS to its certificate"
        return GatewayError(502, f"the upstream's TLS certificate or handshake was not accepted; {hint}")
    if isinstance(cause, aiohttp.ClientHttpProxyError):
        refusal = f"the proxy refused to connect to the upstream, with status {cause.status}"
        return GatewayError(502, refusal, may_retry=cause.status >= 500)
    if isinstance(cause, aiohttp.ClientProxyConnectionError):
        return GatewayError(502, "the proxy could not be reached", may_retry=True)
    if isinstance(error, _NEVER_SENT):
        return GatewayError(502, "the upstream could not be reached", may_retry=True)
    if isinstance(error, TimeoutError):
        return GatewayError(504, "the upstream did not answer in time", may_retry=True)
    return GatewayError(502, "the upstream broke off before it answered", may_retry=True)
