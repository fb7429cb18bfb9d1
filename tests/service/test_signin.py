"""Signing in to the pages, over real connections."""

import re
import socket
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.cookies import SimpleCookie
from urllib.parse import urlencode

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from ledger.client.client import Client
from ledger.common.errors import Forbidden, TooLarge
from ledger.rules.access.tokens import CreateToken, RevokeToken
from ledger.service.pages import signin
from ledger.service.service import Service


def who(request):
    return PlainTextResponse(f"{signin.signed_in(request).token.name} {signin.csrf_token(request)}")


async def act(request):
    return PlainTextResponse((await signin.checked_form(request))["reason"])


def refusal(status):
    return lambda request, error: PlainTextResponse(str(error), status)


class Site:
    """The sign-in routes, with a page and a form behind them."""

    def __init__(self, service, port):
        self.service, self.port = service, port

    def send(self, path, form=None, method=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if form is not None:
            headers["content-type"] = "application/x-www-form-urlencoded"
        connection = HTTPConnection("127.0.0.1", self.port)
        connection.request(method or ("GET" if form is None else "POST"), path, form and urlencode(form), headers)
        response = connection.getresponse()
        response.text, response.cookies = response.read().decode(), SimpleCookie(response.headers["set-cookie"])
        connection.close()
        return response

    def sign_in(self, secret):
        cookie = self.send("/signin", {"token": secret}).headers["set-cookie"].split(";")[0]
        return cookie, self.send("/who", cookie=cookie).text.split()[1]


@contextmanager
def site_on(store, project):
    app = Starlette(
        routes=[*signin.ROUTES, Route("/who", who), Route("/act", act, methods=["POST"])],
        exception_handlers=signin.EXCEPTION_HANDLERS | {Forbidden: refusal(403), TooLarge: refusal(413)},
    )
    app.state.service, app.state.sign_in = Service(store, project / ".runtab"), None
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=server.run, args=[[listening]])
        thread.start()
        try:
            yield Site(app.state.service, listening.getsockname()[1])
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def site(sqlite_store, project):
    with site_on(sqlite_store, project) as running:
        yield running


def token(name="dana"):
    return Client().ask(CreateToken(name=name, role="approver")).token


def test_a_stranger_is_sent_to_sign_in_and_then_back(site):
    assert site.send("/who?name=a%2Fb").headers["location"] == "/signin?next=%2Fwho%3Fname%3Da%252Fb"
    assert 'value="/who?name=a%2Fb"' in site.send("/signin?next=%2Fwho%3Fname%3Da%252Fb").text
    answer = site.send("/signin", {"token": f" {token()}\r\n", "next": "/who?name=a%2Fb"})
    assert (answer.status, answer.headers["location"]) == (303, "/who?name=a%2Fb")


def test_next_stays_on_this_site(site):
    secret = token()
    for onward in [
        "https://a.invalid",
        "//a.invalid",
        "/\\a.invalid",
        "/\t/a.invalid",
        "javascript:1",
        "/\r\nx: y",
        "",
    ]:
        assert site.send("/signin", {"token": secret, "next": onward}).headers["location"] == "/"


@pytest.mark.parametrize(("scheme", "name"), [("http", "runtab"), ("https", "__Host-runtab")])
def test_the_cookie_is_kept_from_scripts_other_sites_and_plain_http(site, scheme, name):
    cookie = site.send("/signin", {"token": token()}, x_forwarded_proto=scheme).cookies[name]
    assert (cookie["httponly"], cookie["samesite"], bool(cookie["secure"])) == (True, "lax", scheme == "https")
    assert site.send("/who", cookie=f"{name}={cookie.value}", x_forwarded_proto=scheme).status == 200


@pytest.mark.parametrize("wrong", ["", "not-a-token", "<b>é\x00"])
def test_a_wrong_token_is_refused_and_not_shown(site, wrong):
    token()
    answer = site.send("/signin", {"token": wrong})
    assert (answer.status, answer.cookies) == (401, {})
    assert 'role="alert"' in answer.text and not (wrong and wrong in answer.text)


def test_a_sign_in_holds_on_every_server_until_its_token_is_revoked(store, project):
    secret = token()
    with site_on(store, project) as one, site_on(store, project) as other:
        cookie, csrf = one.sign_in(secret)
        assert other.send("/act", {"csrf": csrf, "reason": "more"}, cookie=cookie).text == "more"
        Client().ask(RevokeToken(name="dana"))
        for site in (one, other):
            answer = site.send("/who", cookie=cookie)
            assert (answer.status, answer.cookies["runtab"]["max-age"]) == (303, "0")


def test_signing_out_removes_the_cookie(site):
    cookie, csrf = site.sign_in(token())
    assert site.send("/signout", {"csrf": "wrong"}, cookie=cookie).status == 403
    assert site.send("/signout", {"csrf": csrf}, cookie=cookie).cookies["runtab"]["max-age"] == "0"


def test_a_program_uses_a_bearer_header(site):
    assert site.send("/who", authorization=f"Bearer {token()}").text.startswith("dana ")
    answer = site.send("/who", authorization="Bearer wrong")
    assert (answer.status, answer.headers["www-authenticate"]) == (401, "Bearer")


def test_a_form_must_come_from_this_site_and_this_sign_in(site):
    secret = token()
    (cookie, csrf), (_, anothers) = site.sign_in(secret), site.sign_in(token("eve"))

    def status(csrf, **headers):
        return site.send("/act", {"csrf": csrf, "reason": "more"}, cookie=cookie, **headers).status

    assert status(csrf, sec_fetch_site="same-origin") == status(csrf, origin=f"http://127.0.0.1:{site.port}") == 200
    assert [status(wrong) for wrong in ("", "é", anothers)] == [403] * 3
    foreign = [{"sec_fetch_site": "cross-site"}, {"sec_fetch_site": "same-site"}]
    for headers in [*foreign, {"origin": "null"}, {"origin": "http://a.invalid"}]:
        assert status(csrf, **headers) == site.send("/signin", {"token": secret}, **headers).status == 403


def test_a_form_past_the_limit_is_refused_unread(site):
    assert site.send("/signin", method="POST", content_length=str(signin.LARGEST_FORM + 1)).status == 413
    assert site.send("/signin", method="POST", transfer_encoding="chunked").status == 413


def test_the_one_time_link_signs_in_as_admin_once_and_shows_a_token(site):
    link = signin.one_time_link(site.service)
    assert site.send("/welcome?code=wrong").status == site.send("/welcome").status == 403
    assert site.send(link, method="HEAD").status == site.send(link, sec_purpose="prefetch").status == 412
    answer = site.send(link)
    (secret,) = re.findall(r"RUNTAB_TOKEN=([^\s<]+)", answer.text)
    assert answer.cookies["runtab"].value == secret and answer.headers["cache-control"] == "no-store"
    assert site.service.authenticate(secret, "").token.role == "admin"
    assert site.send(link).status == 403


def test_the_link_ends_after_a_quarter_of_an_hour(site, clock, monkeypatch):
    monkeypatch.setattr(site.service.backend, "now", clock)
    link = signin.one_time_link(site.service)
    clock.wait(minutes=15)
    assert site.send(link).status == 403


def test_the_link_ends_once_the_store_has_a_token(site):
    link = signin.one_time_link(site.service)
    token()
    assert site.send(link).status == 403
