"""`runtab prices`, against loopback servers only."""

import os
from decimal import Decimal
from pathlib import Path

import pexpect
import pytest

from ledger.pricing import kept
from tests.support.commands import runtab, write
from tests.support.price_lists import models_of, published, serving, with_model
from tests.support.transcripts import answer, session

HAIKU = "claude-haiku-4-5"


def listing(name="claude-next", **rates):
    return with_model(published(), name, **(rates or {"input": 3, "output": 15}))


def update(body, *more, status=0):
    with serving(body) as url:
        return runtab("prices update --url", url, *more, status=status)


def standard(model, *more):
    return runtab("prices show --json", model, *more).json["prices"][0]


def kinds(model):
    return [source["kind"] for source in standard(model)["sources"]]


def test_show_says_where_each_price_came_from():
    write(".runtab/settings.yaml", "prices: {mine: {input: 1, output: 2}, next: {like: claude-sonnet-4}}")
    local = write(".runtab/settings.local.yaml", "prices: {mine: {input: 3, output: 4}}\ndiscounts: {mine: 15}")
    assert (standard("mine")["rates"]["input"], kinds("mine")) == ("3.00", ["settings"])
    assert runtab("prices show mine").out.endswith(
        f"From mine in {local.resolve()}\nYour settings then take 15% off.\n"
    )
    assert kinds("next") == ["settings", "supplement", "bundled"]
    assert "standard, over 200,000 tokens  $6.00" in runtab("prices show next").out
    assert standard("anything", "--provider", "free")["rates"]["output"] == "0.00"
    assert '{"mystery on groq": {input' in runtab("prices show mystery --provider groq", status=1).err
    assert "did you mean deepseek" in runtab("prices show x --provider deepsek", status=2).err


def test_an_update_reaches_a_process_that_has_looked_the_price_up(ledger):
    run, calls = ledger.start("r"), session(answer("a", model="claude-next", input_tokens=1_000_000))
    run.read(calls)
    for line in "prices show claude-next", f"cost {calls}", "status r":
        ran = runtab(line, status=None)
        assert "the price list came with genai-prices" in ran.out + ran.err

    changed = update(listing(), "--json").json
    assert (changed["added"], changed["removed"], changed["rates"]) == (["anthropic/claude-next"], [], [])
    run.check()
    assert run.status().used.cost == 3 and "$3.00" in runtab("cost", calls).out
    assert kinds("claude-next") == kinds(HAIKU) == ["fetched"]
    assert "the price list was fetched on 20" in runtab("prices show claude-later", status=1).err

    kept.kept_path().unlink()
    assert run.spend(model="claude-next", input_tokens=1).cost is None


def haiku_with(**fields):
    changed = published()
    next(model for model in models_of(changed, "anthropic") if model["id"] == HAIKU).update(fields)
    return changed


RATES = {"input_mtok": 1, "output_mtok": 5, "cache_read_mtok": 0.1, "web_searches_kcount": 10}
CHEAP = RATES | {"output_mtok": 2.49}
FALLS = {
    "a new entry that takes the name": lambda: listing(HAIKU, input=1, output=2.49),
    "a later date": lambda: haiku_with(
        prices=[{"prices": RATES}, {"constraint": {"start_date": "2099-01-01"}, "prices": CHEAP}]
    ),
    "long prompts": lambda: haiku_with(
        prices=RATES | {"output_mtok": {"base": 5, "tiers": [{"start": 10, "price": 2.49}]}}
    ),
}


@pytest.mark.parametrize("body", FALLS.values(), ids=FALLS)
def test_a_fall_by_over_half_needs_a_yes_and_no_terminal_means_no(body):
    with serving(body()) as url:
        refused = runtab("prices update --url", url, stdin="y\n", status=1)
    assert "output $5.00 → $2.49" in refused.err and "--yes" in refused.err and not kept.kept_path().exists()


def test_small_falls_do_not_add_up_unseen():
    assert "output $5.00 → $2.50" in update(haiku_with(prices=RATES | {"output_mtok": 2.5})).out
    assert "output $5.00 → $2.49" in update(haiku_with(prices=CHEAP), status=1).err
    update(haiku_with(prices=CHEAP), "--yes")
    assert standard(HAIKU)["rates"]["output"] == "2.49"


def test_a_person_at_a_terminal_is_asked():
    with serving(haiku_with(prices=CHEAP)) as url:
        asking = pexpect.spawn("runtab", ["prices", "update", "--url", url], timeout=240, encoding="utf-8")
        asking.expect_exact("Are they right? [y/N]")
        assert not kept.kept_path().exists()
        asking.sendline("y")
        asking.expect(pexpect.EOF)
        asking.close()
    assert standard(HAIKU)["rates"]["output"] == "2.49"


BAD = {
    "not JSON": lambda: b"<html>Sign in</html>",
    "not a price list": lambda: {"message": "moved"},
    "Field required": lambda: [{"id": "x"}],
    "below 0": lambda: listing(input=-1, output=1),
    "a pattern with a mistake": lambda: haiku_with(match={"regex": "("}),
    "is only a part": lambda: published()["providers"][:1],
    "in another way": lambda: published() | {"units": {"input_tokens": {"per": 1000}}},
    "larger than the limit": lambda: b" " * (kept.LARGEST + 1),
}


@pytest.mark.parametrize("why", BAD)
def test_a_bad_list_is_refused_even_with_a_yes_and_loses_nothing(why):
    assert why in update(BAD[why](), "--yes", status=1).err
    assert kinds(HAIKU) == ["bundled"]


def test_a_failed_fetch_names_its_cause_and_not_the_query():
    with serving(b"", 403) as url:
        said = runtab("prices update --url", f"{url}?token=secret", status=1).err
        assert "403" in said and "secret" not in said
        assert "https://" in runtab("prices update --url", url.replace("http:", "ftp:"), status=2).err
    with serving(b"", 302, [("location", url.replace("http:", "ftp:"))]) as moved:
        assert "not https" in runtab("prices update --url", moved, status=1).err


def test_a_damaged_list_gives_no_price_until_it_is_mended(ledger):
    run = ledger.start("r")
    kept.keep(b'[{"id": "x"}]', "https://example.com")
    assert "cannot be used" in runtab("prices show", HAIKU, status=2).err
    update(listing(HAIKU, input=7, output=7))
    assert run.spend(model=HAIKU, input_tokens=1_000_000).cost == 7
    write(path := kept.kept_path(), path.read_bytes().replace(b'"input_mtok": 7', b'"input_mtok": 0'))
    spent = run.spend(model=HAIKU, input_tokens=1_000_000)
    assert spent.cost is None and "run `runtab prices update`, or delete it" in spent.unknown[0]


def test_a_newer_library_wins_over_a_list_that_was_fetched_before_it(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(kept, "library_release", lambda: "0.3.9")
        update(listing(HAIKU, input=7, output=7))
    assert (Decimal(standard(HAIKU)["rates"]["input"]), kinds(HAIKU)) == (1, ["bundled"])


def test_an_agent_may_not_update_unless_the_users_own_settings_allow_it(monkeypatch):
    monkeypatch.setenv("CLAUDECODE", "1")
    write(".runtab/settings.yaml", "hook: {may_raise: true}")
    assert "an agent may not" in update(b"", "--yes", status=1).err
    write(Path(os.environ["HOME"], ".config/runtab/settings.yaml"), "hook: {may_raise: true}")
    assert "not JSON" in update(b"", status=1).err
