"""One request for a page: who asks, what they may see, and the form that they sent."""

from collections.abc import Callable
from datetime import UTC
from decimal import localcontext
from functools import cached_property
from typing import Any, TypeVar, cast
from urllib.parse import urlencode
from zlib import crc32

from sqlite_utils import Database
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ledger.common.errors import Building, Forbidden, InvalidInput, Refused, RuntabError, TooLarge
from ledger.common.money import EXACT
from ledger.rules.access import roles
from ledger.rules.budget.balances import Balances
from ledger.rules.budget.commands import Raise, StatusQuery
from ledger.rules.budget.freeze import Freeze, Freezes
from ledger.rules.budget.state import Tree
from ledger.rules.caps.accounts import SHARED, Accounts, balances_of, covering
from ledger.rules.caps.commands import ExtendCap, GrantAsk
from ledger.rules.caps.freezes import freeze_over
from ledger.service.api import come_back
from ledger.service.pages.forms import Decision, FailedForm, Forms, Unconfirmed, Values, commands_of
from ledger.service.pages.rendering import HEADERS, render
from ledger.service.pages.signin import checked_form, csrf_token, signed_in
from ledger.service.service import Service
from ledger.service.visible import Visible
from ledger.views import doubts
from ledger.views.answers import Repriced
from ledger.views.status import Status

T = TypeVar("T")
View = Callable[["Visit"], dict[str, Any] | Response]


class NotFound(Refused):
    """The address names nothing that this token may see."""


_STATUS = {Forbidden: 403, NotFound: 404, TooLarge: 413, InvalidInput: 400, Refused: 409, RuntabError: 503}


class Visit:
    def __init__(self, request: Request) -> None:
        self.request, self.who = request, signed_in(request)
        self.service: Service = request.app.state.service
        self.now = self.service.backend.now().astimezone(UTC)
        self.ledger, self.forms = Visible(self.service, self.who), Forms(self.may)

    def may(self, action: str) -> bool:
        """A token that reaches only its own trees is shown no others."""
        return roles.may(self.who.token, action, own=True)

    def has_tab(self, path: str) -> bool:
        if self.who.role == "member":
            return path in ("/allowance", "/runs", "/spend")
        return path != "/allowance" and (path != "/caps" or self.may("cap_list"))

    @cached_property
    def accounts(self) -> Accounts:
        """Of all caps. Show only those that cover a tree which the token may read, as `status` does."""
        return self.service.backend.trees.caps.current().accounts

    def balances(self, tree: Tree) -> Balances:
        return balances_of(self.accounts, covering(self.accounts, tree.owner), self.now)

    @cached_property
    def _freezes(self) -> Freezes:
        return self.service.backend.trees.caps.current().freezes

    def freeze(self, tree: Tree) -> Freeze | None:
        return freeze_over(self._freezes, tree)

    @cached_property
    def freezes_shown(self) -> list[Freeze]:
        try:
            return [freeze for freeze in self._freezes if self._may_know_of(freeze)]
        except RuntabError:  # the page that says why has them too
            return []

    def _may_know_of(self, freeze: Freeze) -> bool:
        """A token that reaches only its own trees learns no one else's run, label or name."""
        if not (token := self.who.token) or self.may("cap_list"):
            return True
        if freeze.run:
            tree = self.service.backend.trees.find_tree(freeze.run)
            return bool(tree and roles.owns(token, tree))
        return freeze.user in (None, token.user) and freeze.labels.items() <= token.labels.items()

    def read(self, query: Callable[[Database], T]) -> T:
        return self.ledger.read(query)

    def asked(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    @property
    def page_number(self) -> int:
        asked = self.asked("page")
        return int(asked) if asked.isdecimal() and len(asked) < 10 else 1

    def link(self, **changes: object) -> str:
        """This page, with other parameters."""
        kept = [pair for pair in self.request.query_params.multi_items() if pair[0] not in ("done", *changes)]
        given = urlencode([(name, value) for name, value in (*kept, *changes.items()) if value], safe=":/")
        return self.request.url.path + (f"?{given}" if given else "")


def page(path: str, view: View) -> Route:
    """A form is sent to the page that it is on, so that an error can be shown in its place."""

    async def answer(request: Request) -> Response:
        try:
            form = await checked_form(request) if request.method == "POST" else None
            service: Service = request.app.state.service
            if form is None:
                return await service.readers.run(lambda: _show(Visit(request), view))
            # A decision, such as a freeze, waits for no reader.
            visit = await run_in_threadpool(Visit, request)
            done = await run_in_threadpool(_decide, visit, {name: str(value) for name, value in form.items()})
            return done or await service.readers.run(lambda: _show(visit, view))
        except RuntabError as error:
            return render(request, "problem.html", status_code=_status(error), problem=str(error))

    return Route(path, answer, methods=["GET", "POST"], name=view.__name__)


def _decide(visit: Visit, sent: Values) -> Response | None:
    """`None` if the page is to be shown again, with what came of the form."""
    try:
        roles.require(visit.who.token, "read_events", own=True)
        commands = commands_of(sent, visit.now)
        if (question := " ".join(_doubts(visit, commands[0]))) and question != sent.get("confirmed"):
            raise Unconfirmed(question)
        *_, answer = [visit.service.ask(command, visit.who) for command in commands]
        if not isinstance(answer, Repriced):
            return RedirectResponse(visit.link(done=sent["op"]), 303)
        visit.forms.repriced = sent, answer
    except RuntabError as error:
        visit.forms.failure = FailedForm(sent, error)
    return None


def _show(visit: Visit, view: View) -> Response:
    request, failure = visit.request, visit.forms.failure
    context = {"visit": visit, "forms": visit.forms, "csrf": csrf_token(request), "version": ""}
    try:
        roles.require(visit.who.token, "read_events", own=True)
        if request.method != "POST":
            context["version"] = _version(visit)
            if context["version"] == request.headers.get("if-none-match"):
                return Response(status_code=304, headers=HEADERS)
        with localcontext(EXACT):
            if isinstance(shown := view(visit), Response):
                return shown
            status = _status(failure.error) if failure else 200
            return render(request, f"{view.__name__}.html", status_code=status, **context | shown)
    except Building as building:  # it has no version, since it changes while the log does not
        context["version"] = ""
        return come_back(render(request, "building.html", status_code=503, building=building, **context))
    except RuntabError as error:
        return render(request, "unavailable.html", status_code=_status(error), problem=str(error), **context)


def _doubts(visit: Visit, command: Decision) -> list[str]:
    if not visit.may(command.op):
        return []
    if isinstance(command, Raise):
        return doubts.about_raise(command, cast(Status, visit.service.ask(StatusQuery(run=command.run), visit.who)))
    accounts = visit.service.backend.trees.caps.current().accounts  # not the visit's, which are for after the command
    if isinstance(command, ExtendCap) and command.name in accounts:
        balance = accounts[command.name].balance(command.name, command.value or SHARED, visit.now)
        return doubts.about_extension(command.cost, balance)
    if isinstance(command, GrantAsk) and command.cost:
        for name, account in accounts.items():
            for user, ask in account.asks.items():
                if ask.number == command.ask:
                    return doubts.about_extension(command.cost, account.balance(name, user, visit.now))
    return []


def _version(visit: Visit) -> str:
    """A page changes with the log, and with the time: holds expire and periods end."""
    state = visit.service.backend.log.last_position(), f"{visit.now:%F %R}", csrf_token(visit.request)
    return f'"{crc32(repr(state).encode()):08x}"'


def _status(error: RuntabError) -> int:
    return next(status for kind, status in _STATUS.items() if isinstance(error, kind))
