import shlex

from tests.support.commands import runtab
from tests.support.histories import every_event_type


def test_a_blocked_check_prints_the_command_that_unblocks_it():
    runtab("start 'my run' --cost 2")
    runtab("spend 'my run' --cost 3")
    verdict, _, remedy = runtab("check 'my run'", status=3).out.splitlines()
    assert verdict == "BLOCK: budget exhausted: cost"
    assert remedy in runtab("status 'my run'").out
    runtab("", *shlex.split(remedy)[1:])
    runtab("check 'my run'")


def test_status_shows_bars_parts_changes_and_flags(ledger, clock):
    every_event_type(ledger, clock)
    shown = [" ".join(line.split()) for line in runtab("status night/api").out.splitlines()]
    assert shown[0].startswith("night/api (in the tree of night): closed, landed")
    assert {
        "cost ███████████████????? ≥78% unknown (at least $35.25) of $45.00",
        "minutes ██░░░░░░░░░░░░░░░░░░ 12% 45.0 of 360, grace to 432",
        "repo app, spec 128 2 of 2 tasks done, 14 criteria",
        "cost $35.00 → $45.00 reviewed; let it land",
        "night the cost was not reported",
        "runtab spend night --resolves 28 --cost USD",
    } <= set(shown)


def test_history_tells_every_event_in_one_line(ledger, clock):
    events = every_event_type(ledger, clock).status().seq
    told = [line.split(None, 3)[3] for line in runtab("history night").out.splitlines()]
    me = runtab("history night --json").json["events"][0]["writer"]
    assert len(told) == events
    assert {
        "night started (repo app, spec 128) with cost $15.00, minutes 180, invocations 60, reruns 6 "
        f'and requires review (by {me}, claiming to be "cron")',
        "night/api started under night",
        "added a placeholder for repo api",
        "raised cost from $15.00 to $30.00: ship of api",
        "night/api planned 1 task and 0 criteria for repo api, spec 129",
        "night read s.jsonl: 2 new calls, unknown (at least $9.50); no price for model mystery",
        "night finished 2 of 2 tasks for repo app, spec 128",
        "night planned 2 tasks and 14 criteria for repo app, spec 128",
        "night checked work before deploy: REQUIRE_APPROVAL by DEPLOY, a deploy needs a person",
        "night/api checked work: ALLOW holding $9.00 as h17",
        "night/api spent $1.00 on claude-haiku-4-5 for work, 1,000,100 tokens",
        "night checked verify: ALLOW under the grace",
        f'night approved DEPLOY (by {me}, claiming to be "ada")',
        "night/api spent $12.50 for work, settling hold h17",
        "raised reruns from 12 to uncapped: reviewed; let it land",
        "night closed: landed",
    } <= set(told)


def test_runs_lists_children_under_their_parents(ledger, clock):
    every_event_type(ledger, clock)
    root, child = runtab("runs --json").json["runs"]
    assert (root["cost"]["cost"], root["cost"]["at_least"], root["limit"]) == (None, "35.2505", "45.00")
    assert (child["parent"], child["cost"]["cost"]) == ("night", "13.5005")


def test_what_users_wrote_cannot_drive_the_terminal():
    runtab("start r")
    said = runtab("raise r --cost 20 --reason", "a\x1b]0;owned\x07\nb\u202e").out
    for shown in (said, *(runtab(command).out for command in ("status r", "history r", "report r"))):
        assert r"a\x1b]0;owned\x07\nb\u202e" in shown


def test_a_misspelt_attestation_shows_what_is_still_needed():
    runtab("start r --require review")
    assert "landing still needs: review" in runtab("attest r --name reveiw --result pass").out
