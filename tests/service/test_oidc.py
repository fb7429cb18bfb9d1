"""Signing in, with a provider that says whatever a test wants it to."""

import json
import stat
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from ledger.common.errors import Forbidden
from ledger.rules.access.people import Group, standing_of, user_in
from ledger.system.login import keep_login, kept_login, login_file
from tests.support.commands import runtab, spawn, write
from tests.support.issuer import mock_issuer
from tests.support.service import served

GROUPS = {"payments": {"labels": {"team": "payments"}}, "all": {"labels": {"team": "none", "site": "x"}}}
GROUPS |= {"on-call": {"role": "approver"}}
ANA = {"email": "ana@example.com", "email_verified": True, "groups": ["all", "payments"]}


@pytest.fixture
def provider():
    with mock_issuer() as provider:
        yield provider


@pytest.fixture
def team(provider, project):
    write(
        ".runtab/settings.yaml", json.dumps({"oidc": {"issuer": provider.url, "client_id": "runtab", "groups": GROUPS}})
    )
    with served(str(project / "served.db")) as service:
        yield service


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def cookies_of(answer):
    pairs = (cookie.partition(";")[0] for cookie in answer.headers.get_all("Set-Cookie", []))
    return {"Cookie": "; ".join(pair for pair in pairs if not pair.endswith('=""'))}


def come_back(team, provider, left, state=None, **claims):
    asked = query_of(left.headers["Location"] or left.headers["Refresh"].partition("url=")[2])
    provider.answers["/token"] = {"id_token": provider.sign(**{"nonce": asked["nonce"]} | ANA | claims)}
    return team.request(f"/signin/callback?code=c&state={state or asked['state']}", headers=cookies_of(left))


def confirm(team, asked, **headers):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    return team.request("/signin/terminal", body=urlencode(asked), headers=form | headers)


def login(team, provider, *options, arriving={}, **claims):  # noqa: B006
    """Plays the browser's part. `arriving` changes what it brings to the command."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["runtab", "login", team.url, "--no-browser", *options], **pipes) as command:
        try:
            asked = query_of(next(line for line in command.stderr if "/signin/" in line).strip())
            back = come_back(team, provider, confirm(team, asked), **claims).headers["Location"]
            assert back.startswith(f"http://127.0.0.1:{asked['port']}/?")
            for changed, status in ({"state": "another"}, 404), (arriving, 200):
                with closing(HTTPConnection("127.0.0.1", int(asked["port"]), timeout=60)) as browser:
                    browser.request("GET", f"/?{urlencode(query_of(back) | changed)}")
                    assert browser.getresponse().status == status
            return command.wait(60), command.stdout.read(), command.stderr.read()
        finally:
            command.kill()


def tokens(team):
    return runtab(f"token list --json --store {team.store}").json["tokens"]


def test_the_pages_sign_in_with_the_strongest_role_and_signing_out_ends_the_key(team, provider):
    left = team.request("/signin/start?next=/caps")
    back = come_back(team, provider, left, groups=["all", "on-call"])
    assert back.headers["Location"] == "/caps"
    assert [(each["user"], each["role"]) for each in tokens(team)] == [("ana@example.com", "approver")]
    assert come_back(team, provider, left).status == 401  # a replay, even if the provider allows it

    page = team.request("/caps", headers=cookies_of(back)).body.decode()
    csrf = page.partition('name="csrf" value="')[2][:64]
    form = cookies_of(back) | {"Content-Type": "application/x-www-form-urlencoded"}
    assert team.request("/signout", body=f"csrf={csrf}", headers=form).status == 303
    assert tokens(team) == []


def test_each_fault_is_refused_and_named(team, provider):
    for fault, said in [
        ({"state": "another"}, "another browser"),
        ({"nonce": "another"}, "another sign-in"),
        ({"aud": "another"}, "not addressed"),
        ({"azp": "another"}, "another client"),
        ({"exp": 1}, "has expired"),
        ({"email_verified": False}, "has not verified"),
        ({"groups": ["strangers"]}, "is in no group"),
        ({"groups": None}, "is in no group"),
    ]:
        back = come_back(team, provider, team.request("/signin/start"), **fault)
        assert back.status in (401, 403) and said in back.body.decode()
    asked = {"port": 4000, "state": "s" * 43, "challenge": "c" * 43, "role": "member"}
    assert confirm(team, asked, **{"Sec-Fetch-Site": "cross-site"}).status == 403
    assert confirm(team, asked | {"port": "80@example.com"}).status == 400
    assert tokens(team) == []


def test_labels_that_an_admin_changed_outlast_a_new_login(team, provider):
    login(team, provider)
    runtab(f"token label ana@example.com --label team=probation --remove site --store {team.store}")
    runtab("logout")
    login(team, provider)
    login(team, provider, email="ben@example.com")
    assert [each["labels"] for each in tokens(team)] == [{"team": "probation"}, {"team": "payments", "site": "x"}]


def test_a_login_is_kept_privately_for_its_url_alone_until_it_ends(team, provider):
    assert login(team, provider)[0] == 0
    assert stat.S_IMODE(login_file().stat().st_mode) == 0o600
    (token,) = tokens(team)
    assert (token["role"], token["labels"]) == ("member", {"team": "payments", "site": "x"}) and token["expires"]
    spawn("hook", stdin=json.dumps({"hook_event_name": "UserPromptSubmit", "session_id": "s", "transcript_path": "t"}))
    runtab(f"status s --store {team.store}")

    elsewhere = team.url.replace("127.0.0.1", "localhost")
    assert "needs a token" in runtab(f"status s --store {elsewhere}", status=1).err
    assert runtab(f"key {elsewhere}", status=1).out == ""
    keep_login(kept_login()._replace(expires=1))
    assert f"run `runtab login {team.url}`" in runtab("status s", status=1).err
    runtab("logout")
    assert tokens(team) == [] and not login_file().exists()


def test_a_stronger_key_is_printed_and_never_kept(team, provider):
    status, _, said = login(team, provider, "--role", "admin")
    assert status == 1 and "give the role member, and not admin" in said
    status, key, _ = login(team, provider, "--role", "approver", groups="on-call")
    assert team.request("/v2/whoami", key.strip()).json["role"] == "approver" and not login_file().exists()


def test_a_code_from_another_service_is_not_passed_on(team, provider):
    status, _, said = login(team, provider, arriving={"iss": "https://another.example"})
    assert status == 1 and "another service" in said
    assert "/token" not in [path for path, _, _ in provider.requests]


def test_a_code_is_good_only_with_its_verifier_and_for_its_role(team, provider):
    verifier, challenge = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk", "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM"
    asked = {"port": 4000, "state": "s" * 43, "challenge": challenge, "role": "member"}
    come_back(team, provider, confirm(team, asked), groups=["all", "on-call"])
    for wrong, status in ({"verifier": "another"}, 401), ({"role": "approver"}, 401), ({}, 200), ({}, 401):
        sent = {"code": "c", "verifier": verifier, "role": "member"} | wrong
        assert team.request("/v2/login", body=sent).status == status


def test_without_a_provider_a_members_token_is_kept_and_outlives_logout(service):
    assert "role is admin" in runtab(f"login {service.url}", stdin=service.token("root", "admin"), status=2).err
    secret = service.token("ana", "member")
    assert "as ana" in runtab(f"login {service.url}/", stdin=f"{secret}\r\n").out
    assert runtab("key").out == f"{secret}\n"
    assert "holds until" in runtab("logout").out
    assert service.request("/v2/whoami", secret).status == 200
    assert "https" in runtab("login http://runtab.example", status=2).err


@pytest.mark.parametrize(
    "claims",
    [
        {"email": "admin", "email_verified": True},
        {"email": "\N{KELVIN SIGN}im@example.com", "email_verified": True},
        {"email": "ci/a@example.com", "email_verified": True},
        {"email": "ana@example.com", "email_verified": "false"},
        {"email": "ana@example.com"},
        {"preferred_username": "ana@example.com", "email_verified": True},
    ],
)
def test_nobody_chooses_their_user(claims):
    with pytest.raises(Forbidden):
        user_in(claims, "email")


def test_a_subject_is_never_a_plain_name_and_a_group_matches_whole():
    assert user_in({"sub": "admin"}, "sub") == "sub:admin"
    with pytest.raises(Forbidden):
        standing_of("ana", "not-admins", {"admins": Group(role="admin")}, None)
