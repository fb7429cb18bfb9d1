"""The routes that programs use."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from tempfile import TemporaryFile
from typing import BinaryIO, TypeVar, cast
from weakref import WeakValueDictionary

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from ledger.audit.bundle import LARGEST_SENT
from ledger.common.errors import Building, Damaged, InvalidInput, Refused, RuntabError, StoreError, TooLarge, TooNew
from ledger.common.text import plain
from ledger.engine import boundary, wire
from ledger.engine.boundary import Caller
from ledger.engine.requests import LONGEST_LINE, answer_line, parse_line
from ledger.rules.access.roles import require
from ledger.rules.budget.commands import Check, Command, StatusQuery, parse
from ledger.service.commits import Results
from ledger.service.service import Service
from ledger.service.visible import Visible
from ledger.store.log import PAGE
from projections.questions import Answer, Question

MOST_ROWS = 5000
LARGEST_SHARED = 8 * 1024  # a larger submission has a thread and a commit to itself, so that small ones can pass it
THREADS_FOR_A_TOKEN = 2  # for those larger ones, and as many for its reports and the log
RETRY_SECONDS = 2  # while the projection is being built
_JSON, _ROWS = "application/json", "application/msgpack"
T = TypeVar("T")

logger = logging.getLogger("runtab.service")
_turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()


def respond(body: bytes, status: int = 200, kind: str = _JSON) -> Response:
    headers = {wire.TIME_HEADER: datetime.now(UTC).isoformat(), "Cache-Control": "no-store"}
    return Response(body, status, headers | ({"WWW-Authenticate": "Bearer"} if status == 401 else {}), kind)


def failure(error: RuntabError) -> Response:
    if isinstance(error, Building):
        return come_back(respond(answer_line(error), 503))
    if (status := wire.status_of(error)) >= 500:
        logger.error(plain(str(error)))
    return respond(answer_line(error), status)


def come_back(response: Response) -> Response:
    response.headers["Retry-After"] = str(RETRY_SECONDS)
    return response


def caller(request: Request) -> Caller:
    service: Service = request.app.state.service
    return _as_sent(service.authenticate(*credentials(request)), request)


def credentials(request: Request) -> tuple[str, str]:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else "", request.client.host if request.client else ""


def _as_sent(who: Caller, request: Request) -> Caller:
    return who._replace(inside_agent=wire.INSIDE_AGENT_HEADER in request.headers)


async def body_of(request: Request, most: int, into: BinaryIO | None = None) -> bytes:
    def require_within(size: int) -> None:
        if size > most:
            raise TooLarge(f"a request to {request.url.path} is at most {most // 1024:,} KiB")

    require_within(int(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    async for chunk in request.stream():
        require_within(size := size + len(chunk))
        if into:
            into.write(chunk)
        else:
            chunks.append(chunk)
    return b"".join(chunks)


def route(path: str, method: str, handle: Callable[[Request, Service, Caller], Awaitable[Response]]) -> Route:
    """The token is checked before any of the body is read."""

    async def endpoint(request: Request) -> Response:
        service: Service = request.app.state.service
        try:
            return await handle(request, service, _as_sent(await service.admit(*credentials(request)), request))
        except RuntabError as error:
            return failure(error)
        except OSError as error:
            return failure(StoreError(f"the service cannot use its disk: {error.strerror}"))
        except ClientDisconnect:
            return failure(InvalidInput("the request was cut short"))

    return Route(path, endpoint, methods=[method], name=path)


async def commands(request: Request, service: Service, who: Caller) -> Response:
    asked = parse_line(await body_of(request, LONGEST_LINE))
    if not isinstance(asked, Command):
        return respond(answer_line(await run_in_threadpool(service.ask, asked, who)))
    (result,) = await service.submit([boundary.Request(asked, who)])
    return failure(result) if isinstance(result, RuntabError) else respond(answer_line(result))


async def submit(request: Request, service: Service, who: Caller) -> Response:
    body = await body_of(request, wire.LARGEST_SUBMISSION)
    if len(body) <= LARGEST_SHARED:
        requests = _requests_in(body, who)
        return _answers(requests, await service.submit(requests))
    return await _in_turn(who, lambda body: _submit_alone(service, body, who), body)


async def _in_turn(who: Caller, answer: Callable[[bytes], Response], body: bytes) -> Response:
    async with _turns.setdefault(who.writer, asyncio.Semaphore(THREADS_FOR_A_TOKEN)):
        return await run_in_threadpool(answer, body)


async def _read_in_turn(service: Service, who: Caller, read: Callable[[], T]) -> T:
    """So that one token cannot take all of the readers' threads."""
    async with _turns.setdefault(f"{who.writer} reads", asyncio.Semaphore(THREADS_FOR_A_TOKEN)):
        return await service.readers.run(read)


def _submit_alone(service: Service, body: bytes, who: Caller) -> Response:
    requests = _requests_in(body, who)
    return _answers(requests, service.backend.submit(requests))


def _requests_in(body: bytes, who: Caller) -> list[boundary.Request]:
    requests = []
    for each in wire.submission_in(body):
        if not isinstance(command := parse_line(bytes(each.command)), Command):
            raise InvalidInput(f"{command.op} goes to /v1/commands")
        sender, details = who._replace(host=each.host), boundary.Details(each.wants_summary)
        requests.append(boundary.Request(command, sender, each.files, each.head, each.if_needed, details))
    return requests


def _answers(requests: list[boundary.Request], results: Results) -> Response:
    answers = [
        wire.Result(
            wire.status_of(result) if isinstance(result, RuntabError) else 200,
            msgspec.Raw(answer_line(result)),
            asked.head,
            asked.details,
        )
        for asked, result in zip(requests, results, strict=True)
    ]
    return respond(wire.encode(answers))


async def summary(request: Request, service: Service, who: Caller) -> Response:
    asked = parse_line(await body_of(request, LONGEST_LINE))
    if not isinstance(asked, Check | StatusQuery):
        raise InvalidInput(f"{asked.op} goes to /v1/commands")
    check = asked if isinstance(asked, Check) else None
    return respond(wire.encode(await run_in_threadpool(service.backend.summary, asked.run, who, check)))


async def activity(request: Request, service: Service, who: Caller) -> Response:
    run, runner = parse(StatusQuery, {"run": request.query_params.get("run")}).run, request.query_params.get("runner")
    found = await run_in_threadpool(service.backend.activity, run, who, _number(request, "since") or 0, runner or "")
    return respond(wire.encode(found))


async def latest(request: Request, service: Service, who: Caller) -> Response:
    return respond(wire.encode({"tree": await run_in_threadpool(service.backend.latest, who)}))


async def traces(request: Request, service: Service, who: Caller) -> Response:
    def answer(body: bytes) -> Response:
        return respond(wire.encode(service.backend.traces(wire.sent_in(body, boundary.Traces), who)))

    return await _in_turn(who, answer, await body_of(request, wire.LARGEST_SUBMISSION))


async def news(request: Request, service: Service, who: Caller) -> Response:
    def answer(body: bytes) -> Response:
        offered = wire.offered_in(body)
        run = parse(StatusQuery, {"run": offered.run}).run
        return respond(wire.encode({"has_news": service.backend.has_news(run, offered.look, who)}))

    return await _in_turn(who, answer, await body_of(request, wire.LARGEST_SUBMISSION))


async def report(request: Request, service: Service, who: Caller) -> Response:
    require(who.token, "read_events", own=True)
    question = wire.sent_in(await body_of(request, LONGEST_LINE), cast(type[Question], Question))

    def answer() -> Response:
        try:
            return respond(wire.encode(Visible(service, who).answer(question)))
        except Building as building:
            if building.failure:
                raise Refused(str(building)) from None
            return respond(wire.encode(Answer(building=building.done)))
        except (Damaged, TooNew) as error:  # no outage, so the client is not to try again
            raise Refused(str(error)) from None

    return await _read_in_turn(service, who, answer)


async def retired(request: Request, service: Service, who: Caller) -> Response:
    """The routes of clients that folded the events themselves, which they cannot do for a newer service."""
    await body_of(request, wire.LARGEST_SUBMISSION)  # a client that is still sending would not hear the answer
    return respond(answer_line(StoreError("this client is too old for the service; upgrade runtab")), 410)


async def load(request: Request, service: Service, who: Caller) -> Response:
    require(who.token, "import")
    with TemporaryFile() as file:
        bundle = cast(BinaryIO, file)
        await body_of(request, LARGEST_SENT, bundle)
        bundle.seek(0)
        trees, added = await run_in_threadpool(service.backend.load, bundle, who)
    return respond(json.dumps({"ok": True, "trees": trees, "added": added}).encode())


async def stream(request: Request, service: Service, who: Caller) -> Response:
    name, desc = request.query_params.get("name", "").replace("\0", ""), "desc" in request.query_params
    gt, lte, limit = _number(request, "gt"), _number(request, "lte"), _limit(request)
    rows = await run_in_threadpool(Visible(service, who).select, name, gt=gt, lte=lte, desc=desc, limit=limit)
    return respond(wire.encode_rows(rows), kind=_ROWS)


async def streams(request: Request, service: Service, who: Caller) -> Response:
    prefix = request.query_params.get("prefix", "")
    return respond(wire.encode(await _read_in_turn(service, who, lambda: Visible(service, who).streams(prefix))))


async def after(request: Request, service: Service, who: Caller) -> Response:
    position, limit = _number(request, "position") or 0, _limit(request)
    rows = await _read_in_turn(service, who, lambda: Visible(service, who).after(position, limit))
    return respond(wire.encode_rows(rows), kind=_ROWS)


async def position(request: Request, service: Service, who: Caller) -> Response:
    return respond(b"%d" % await run_in_threadpool(service.log.last_position))


async def apis(request: Request, service: Service, who: Caller) -> Response:
    return respond(wire.encode({"apis": list(request.app.state.gateway.upstreams)}))


async def health(request: Request) -> Response:
    try:
        await request.app.state.service.require_health()
    except RuntabError as error:
        logger.error(plain(str(error)))
        return respond(b'{"ok":false,"error":"the store cannot be reached, or cannot be written"}', 503)
    return respond(b'{"ok":true}')


def _number(request: Request, name: str) -> int | None:
    text = request.query_params.get(name)
    if text is not None and not (text.isascii() and text.isdecimal() and len(text) < 18):
        raise InvalidInput(f"{name} is a whole number")
    return None if text is None else int(text)


def _limit(request: Request) -> int:
    return min(_number(request, "limit") or PAGE, MOST_ROWS)


ROUTES = [
    Route("/healthz", health),
    route("/v1/commands", "POST", commands),
    route("/v2/submit", "POST", submit),
    route("/v2/summary", "POST", summary),
    route("/v2/activity", "GET", activity),
    route("/v2/latest", "GET", latest),
    route("/v2/apis", "GET", apis),
    route("/v2/traces", "POST", traces),
    route("/v2/news", "POST", news),
    route("/v2/report", "POST", report),
    route("/v1/import", "POST", load),
    route("/v2/log/stream", "GET", stream),
    route("/v2/log/streams", "GET", streams),
    route("/v2/log/after", "GET", after),
    route("/v2/log/position", "GET", position),
    route("/v1/submit", "POST", retired),
    route("/v1/log/{rest}", "GET", retired),
]
