"""A commit skips its catching up only if nobody else has written since this process's last."""

from ledger import Ledger
from tests.support.commands import runtab
from tests.support.restoring import back_up


def test_a_spend_between_two_commits_is_seen(store):
    run = Ledger().start("r", cost=5)
    assert run.check() and run.check()
    runtab("spend r --cost 5")
    assert not run.check()


def test_a_cap_between_two_commits_is_seen(store, clock):
    run, other = Ledger(clock=clock).start("r", cost=5), Ledger(clock=clock)
    run.spend(2)
    assert run.check()
    other.cap_set("all", cost=3, per="day", reason="test")
    assert run.check()
    other.start("other").spend(1)
    assert not run.check()


def test_a_restore_between_two_commits_is_seen(store):
    run = Ledger().start("r")
    restore = back_up(store)
    run.spend(1), run.spend(1)
    restore()
    run.spend(4)
    assert run.status().cost.at_least == 4
    runtab("replay")
