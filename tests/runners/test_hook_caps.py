from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from ledger.client.client import Client
from ledger.rules.budget.commands import Start
from ledger.rules.caps.commands import ExtendCap, SetCap
from ledger.runners import markers
from ledger.runners.hook import session as hook_session
from tests.runners.test_hook import event, hook, hook_process
from tests.support.commands import write
from tests.support.stored import stored_tree
from tests.support.transcripts import answer, grow, session


@pytest.fixture
def client(clock, monkeypatch):
    monkeypatch.setattr(hook_session, "Client", partial(Client, clock=clock))
    client = Client(clock=clock)
    client.execute(SetCap(name="daily", cost=10, per="day", label={"project": "project"}, reason="test"))
    return client


def after_clear(name):
    return hook(name, session_id="cleared", transcript_path="/nowhere/cleared.jsonl")


def labels():
    return stored_tree("s").owner.labels


def test_clearing_a_session_does_not_escape_a_cap_and_the_next_day_does(client, clock):
    session(answer("a", dollars=10))
    assert hook("SessionEnd", reason="clear") == {}
    said = after_clear("UserPromptSubmit")
    assert (said["continue"], said["stopReason"]) == (
        False,
        "runtab: cap daily is used up: $10.00 of $10.00, and it resets at 2026-12-02 00:00+00:00 (run cleared)",
    )
    assert "runtab cap extend daily" in said.pop("systemMessage")
    assert "extend" not in str(said)  # the model could run it
    clock.wait(hours=2)
    assert after_clear("UserPromptSubmit") == {}


def test_an_extension_lets_a_halted_session_go_on(client):
    session(answer("a", dollars=10))
    assert hook("PreToolUse")["hookSpecificOutput"]["permissionDecision"] == "deny"
    client.execute(ExtendCap(name="daily", cost=10, reason="release day"))
    assert hook("PreToolUse") == {}


def test_a_session_is_warned_once_in_each_period(client, clock):
    client.execute(Start(run="s", cost=100, minutes=0, label={"project": "project"}))
    session(answer("a", dollars=7))
    assert hook("PreToolUse") == {}
    grow(answer("b", dollars=1))
    warning = "runtab: cap daily is 80% used: $8.00 of $10.00, and it resets at 2026-12-02 00:00+00:00."
    assert [hook("PreToolUse"), hook("PreToolUse")] == [{"systemMessage": warning}, {}]
    clock.wait(hours=3)
    grow(answer("c", dollars=9, at=clock.now.isoformat()))
    assert "cap daily is 90% used" in hook("PreToolUse")["systemMessage"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [("{team: a}", {"team": "a", "project": "project"}), ("{project: shop}", {"project": "shop"})],
)
def test_a_sessions_run_has_its_project_and_the_settings_labels(settings, expected):
    write(".runtab/settings.yaml", f"labels: {settings}")
    assert hook("UserPromptSubmit") == {} and labels() == expected


def test_parallel_hooks_start_one_labelled_run():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(hook_process, [event("PreToolUse")] * 4)) == [{}] * 4
    assert (labels(), stored_tree("s").steps) == ({"project": "project"}, 4)


def test_a_session_that_an_older_release_started_goes_on():
    Client().execute(Start(run="s", key="session"))
    assert hook("PreToolUse") == {} and labels() == {}


def test_a_hook_that_loses_the_start_to_one_with_other_labels_goes_on(monkeypatch):
    def meanwhile(client, run):
        Client().execute(Start(run=run, key="session"))

    monkeypatch.setattr(markers, "loss_warning", meanwhile)
    assert hook("PreToolUse") == {} and labels() == {}
