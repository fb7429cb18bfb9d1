"""What receivers get, what is said about them, and `notify test`."""

import json
import re
from datetime import UTC, datetime
from threading import Event

import pytest
from apprise.plugins.discord import NotifyDiscord
from apprise.plugins.slack import NotifySlack

from ledger.service.alerts.messages import Alert
from ledger.service.alerts.receivers import Receiver
from tests.support.commands import runtab, spawn, write
from tests.support.receivers import SECRET, mail_server, webhook
from tests.support.service import served

MARKUP = '<!channel> <a href="x">*y*</a> & "z"'
ALERT = Alert("info", f"{MARKUP}\r\nBcc: x", [MARKUP, "one\ntwo", "x" * 9000], "/caps", datetime.now(UTC))
SITE = "https://runtab.example"


def notify(project, *entries, **more):
    write(project / ".runtab" / "settings.yaml", json.dumps({"notify": entries, **more}))


def block(name):
    runtab(f"start {name} --cost 1")
    runtab(f"spend {name} --cost 2")
    runtab(f"check {name}", status=3)


def test_text_stays_text_in_json():
    with webhook() as hook:
        Receiver(1, hook.url).send(ALERT, SITE)
    markup, two_lines, long, _, link = hook.messages[0]["message"].splitlines()
    assert (markup, two_lines, len(long), link) == (MARKUP, "one\\ntwo", 250, f"{SITE}/caps")


@pytest.mark.parametrize("options", ["", "?blocks=yes", "?format=markdown"])
def test_text_stays_text_in_slack(monkeypatch, options):
    with webhook() as slack:
        monkeypatch.setattr(NotifySlack, "webhook_url", f"http://127.0.0.1:{slack.port}")
        Receiver(1, f"slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ{options}").send(ALERT, SITE)
    sent = json.dumps(slack.messages)
    assert "&lt;" in sent and "<" not in sent and "github" not in sent


PINGS = "@everyone a@here <@123> <@&456> <!channel> <users/all> @**all**"


def to_discord(monkeypatch, alert, options=""):
    with webhook() as discord:
        monkeypatch.setattr(NotifyDiscord, "notify_url", f"http://127.0.0.1:{discord.port}")
        Receiver(1, f"discord://{'1' * 24}/{'t' * 64}{options}").send(alert, SITE)
    return discord.messages


@pytest.mark.parametrize("options", ["", "?format=markdown"])
def test_nobody_is_pinged_on_discord(monkeypatch, options):
    sent = json.dumps(
        to_discord(monkeypatch, ALERT._replace(headline=PINGS, lines=[PINGS]), options), ensure_ascii=False
    )
    assert sent.count("@\u200beveryone") == 2 and not re.search("[@<][^\u200b]", sent)


@pytest.mark.parametrize("options", ["", "?format=markdown"])
def test_nobody_is_pinged_on_mattermost(options):
    with webhook() as chat:
        url = f"mmost://127.0.0.1:{chat.port}/{'t' * 26}{options}"
        Receiver(1, url).send(ALERT._replace(headline=PINGS, lines=[PINGS]), SITE)
    assert "everyone" in chat.messages[0]["text"] and not re.search("@[^\u200b]", chat.messages[0]["text"])


@pytest.mark.parametrize(("page", "link"), [("/caps", "/caps"), ("/run?name=" + "%F0%9F%98%80" * 200, "/")])
def test_a_long_alert_is_cut_to_the_receivers_limit_and_keeps_its_link(monkeypatch, page, link):
    (sent,) = to_discord(monkeypatch, ALERT._replace(headline="h" * 300, lines=["@x" * 200] * 12, page=page))
    assert 1900 < len(sent["content"]) <= 2000 and sent["content"].endswith(f"…\n{SITE}{link}")


@pytest.mark.parametrize("options", ["", "&format=html"])
def test_text_stays_text_in_mail(options):
    with mail_server() as server:
        Receiver(1, server.url + options).send(ALERT, SITE)
    (mail,) = server.messages
    assert mail["Bcc"] is None and "Bcc: x" in mail["Subject"]
    assert MARKUP in mail.get_body(["plain"]).get_content()
    assert all("<a href" not in part.get_content() for part in mail.walk() if part.get_content_subtype() == "html")


def test_notify_test_tries_each_and_shows_no_url(project, monkeypatch):
    with webhook() as good, webhook() as refusing:
        refusing.status = 404
        monkeypatch.setenv("HOOK", good.url)
        notify(project, refusing.url, f"nonsense://{SECRET}", "${UNSET}", "${HOOK}", public_url=SITE)
        ran = spawn("notify test", status=1)
        assert ran.out.splitlines() == [
            "receiver 1 (JSON) did not take the message: it answered with status 404",
            "receiver 2 is not one valid Apprise URL, such as slack://…, mailtos://… or jsons://…",
            "receiver 3 needs the environment variable UNSET, which is not set",
            "receiver 4 (JSON) took the message",
        ]
        assert ran.err == ""
        assert good.messages[0]["message"].endswith(f"{SITE}/")
        notify(project, good.url)
        assert runtab("notify test --json").json["ok"]


@pytest.mark.parametrize("text", ["", "notify: json://h/{}", "notify: [json://h/{}", "notify:\n- url: json://h/{}"])
def test_a_mistake_in_the_settings_shows_no_url(project, text):
    write(project / ".runtab" / "settings.yaml", text.format(SECRET))
    said = runtab("notify test", status=2).err
    assert "settings.yaml" in said and SECRET not in said


def test_two_real_servers_send_each_alert_once_while_another_receiver_hangs(project, store):
    names, answer = [f"run{n}" for n in range(8)], Event()
    with webhook() as hook, webhook() as hanging:
        hanging.status, hanging.meanwhile = 500, answer.wait
        notify(project, hanging.url + "?rto=600", hook.url)
        with served(store) as one, served(store) as two:
            for name in names:
                block(name)
            got = [hook.arrivals.get(timeout=60) for _ in names]
            answer.set()
    assert got == hook.messages
    assert [message["title"] for message in got] == [f"runtab: {name} is blocked" for name in names]
    assert got[0]["message"].splitlines()[-1] in (f"{one.url}/run?name=run0", f"{two.url}/run?name=run0")


def test_a_real_server_logs_no_url_and_sends_after_a_restart_what_was_refused(project, store, monkeypatch):
    tried = Event()
    with webhook() as hook:
        hook.status, hook.meanwhile = 503, tried.set
        notify(project, hook.url, public_url=SITE)
        with served(store) as service:
            runtab("start night --cost 1")
            monkeypatch.setenv("RUNTAB_TOKEN", service.token("dana", "approver"))
            runtab("raise night --cost 9 --reason close --by lead --store", service.url)
            assert tried.wait(60)
            service.stop()
            hook.status = 200
            service.start()
            lines = hook.arrivals.get(timeout=50)["message"].splitlines()
    assert lines[:2] == ["Raised cost from $1.00 to $9.00", 'By dana (approver), claiming to be "lead"']
    assert lines[-1] == f"{SITE}/run?name=night"
    logged = service.output.read_text()
    assert "receiver 1 (JSON) did not take the message: it answered with status 503" in logged
    assert SECRET not in logged and str(hook.port) not in logged
