"""Bad input gets one clear message and loses nothing. Untidy input is ordinary."""

from pathlib import Path

import pytest

from tests.support.commands import runtab, spawn, write


@pytest.fixture(autouse=True)
def run():
    runtab("start nightly")


@pytest.mark.parametrize(
    ("typed", "cost"),
    [("$12.50", "12.50"), (" 12.5 ", "12.50"), ("$1,200", "1200.00"), (".5", "0.50"), ("1e-12", "0.000000001")],
)
def test_an_amount_as_people_type_it(typed, cost):
    assert runtab("spend nightly --json --cost", typed).json["cost"] == cost


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        *[(f"spend nightly --cost={bad}", 2, "expected dollars") for bad in ("-1", "NaN", "inf", "12,50", "€5", "''")],
        ("spend nightly --cost 1e10", 2, "at most $1,000,000,000"),
        ("spend nightly --steps -1", 2, "greater than or equal to 0"),
        ("spend nightly --tokens 1.5", 2, "whole number"),
        ("spend nightly", 2, "say what was spent"),
        ("spend nightly --input-tokens 5", 2, "give both model and"),
        ("spend nightly --model m --tokens 5", 2, "give both model and"),
        ("spend nightly --cost 1 --unknown-cost", 2, "either cost or unknown_cost"),
        ("spend nightly --total-of s --unknown-cost", 2, "total_of needs cost"),
        ("spend nightly --hold h2 --steps 1", 2, "say what was spent"),
        ("spend nightly --resolves 2 --steps 1", 2, "say what was spent"),
        ("spend nighty --cost 1", 1, "did you mean 'nightly'?"),
        ("spnd nightly", 2, "did you mean 'spend'?"),
        ("spend nightly --cots 1", 2, "--cost"),
        ("check nightly --stage review", 2, "'work', 'verify' or 'land'"),
        ("check nightly --hold", 2, "needs a known estimate_cost"),
        ("check nightly --hold --estimate-cost 1 --estimate-unknown", 2, "needs a known estimate_cost"),
        ("plan nightly", 2, "either tasks and criteria, or file"),
        ("plan nightly --file x --tasks 1", 2, "either tasks and criteria, or file"),
        ("plan nightly --file nowhere.md", 2, "cannot read nowhere.md"),
        ("progress nightly", 2, "either done or file"),
        ("raise nightly --cost 20", 2, "--reason"),
        ("raise nightly --cost 20 --reason ' '", 2, "must not be empty"),
        ("raise nightly --reason why", 2, "give at least one of"),
        ("start nightly", 1, "already exists"),
        ("start child --parent nobody", 1, "no run 'nobody'"),
        ("start x --label team", 2, "NAME=VALUE"),
        ("start 'a\x1b[2Jb'", 2, "control characters"),
        (f"start {'x' * 201}", 2, "at most 200 characters"),
        ("status nightly --at yesterday", 2, "expected a seq, or a time"),
        ("report --timezone Europe/Pariss", 2, "did you mean 'Europe/Paris'?"),
        ("report --by modle", 2, "did you mean 'model'?"),
        ("report --since 01/02/2026", 2, "is not a time"),
        ("status", 2, "name a run"),
        ("export nightly --output -", 2, "the name of a file"),
        ("export nightly --output /proc/nowhere/x", 1, "No such file"),
        ("status nightly --store mysql://db", 2, "a file's path, a postgresql:// URL"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_bad_input(command, status, said):
    ran = runtab(command, status=status)
    assert said in ran.err and not ran.out
    assert runtab("replay --json").json["events"] == 1


def test_an_error_is_json_too_when_asked():
    assert runtab("--json spend nighty --cost 1", status=1).json["ok"] is False


def test_the_run_defaults_to_the_environment(monkeypatch):
    monkeypatch.setenv("RUNTAB_RUN", "nightly")
    assert runtab("spend --cost 1 --json").json["run"] == runtab("status --json").json["run"] == "nightly"


def test_bytes_that_are_not_text_and_an_output_that_is_full_get_a_message():
    assert "unicode" in spawn("start", "caf\udce9", status=2).err
    assert "No space left" in spawn("status nightly", before=["sh", "-c", '"$@" >/dev/full', "sh"], status=1).err


def test_settings_files_layer_weakest_first():
    write("../home/.config/runtab/settings.yaml", "budget: {cost: 1, minutes: 1, steps: 1}")
    write(".runtab/settings.yaml", "\ufeffbudget:\r\n\r\n  minutes: 2\r\n  steps: 2  # few\r\nprices:\r\n")
    write(".runtab/settings.local.yaml", "budget:\n\xa0\xa0steps:\xa0010")
    runtab("start r")
    limits = runtab("status r --json").json["limits"]
    assert (limits["cost"], limits["minutes"], limits["steps"]) == ("1.00", 2, 10)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("budget:\n  cots: 5", "settings.yaml:2: unknown key 'budget.cots'; did you mean 'cost'?"),
        ("budget:\ncost: 5", "unknown key 'cost' here; check its indentation"),
        ("budgets:\n  cost: 5", "did you mean 'budget'?"),
        ("budget:\n  cost: 5\n  cost: 50", "settings.yaml:3: the key 'cost' is repeated"),
        ("budget: {cost: -5}", "expected dollars"),
        ("budget: {minutes: 1:30}", "whole number"),
        ("budget: {reruns: no}", "whole number"),
        ("budget:\n\tcost: 5", "settings.yaml:2: not valid YAML"),
        ("- budget", "should be a mapping"),
        ("prices: {m: {input: 3}}", "give either like, or input and output"),
        ("#" * 65537, "larger than the limit of 64 KiB"),
        ("budget: {cost: 5}".encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_settings_file(text, said):
    write(".runtab/settings.yaml", text)
    assert said in runtab("start r", status=2).err


@pytest.mark.parametrize("name", ["settings", "settings.local", "policy"])
def test_a_yml_file_is_not_ignored_in_silence(name):
    write(f".runtab/{name}.yml", "")
    assert f"rename it to {name}.yaml" in runtab("start r", status=2).err


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("start r --store a.db --store b.db", "--store"),
        ("--store a.db start r --store=b.db", "--store"),
        ("--store a.db --store b.db start r", "--store"),
        ("spend nightly --cost 1 --cost 2", "--cost"),
        ("report --since 1d --since 2d", "--since"),
        ("--store a.db policy fields --store b.db", "--store"),
        ("exec r --free --cost 1 --cost 2 -- true", "--cost"),
    ],
)
def test_a_repeated_option_warns(command, option):
    assert runtab(command).err.count(f"{option} was given 2 times") == 1
    assert not Path("a.db").exists()


@pytest.mark.parametrize(
    "command",
    [
        "--json start r --json --label a=1 --label b=2",
        "start r --spec --cost --cost 1",
        "exec r --free --cost 1 -- true --cost 2 --cost 3",
    ],
)
def test_what_only_looks_like_a_repeated_option_does_not(command):
    assert "was given" not in runtab(command).err


def test_a_services_address_without_its_scheme_makes_no_ledger():
    assert "write https://127.0.0.1:8790" in runtab("start r --store 127.0.0.1:8790", status=2).err
    assert not list(Path().glob("127*"))
