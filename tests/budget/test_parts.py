import pytest

from ledger import Refused
from ledger.rules.budget.events import PlanCounts
from ledger.views.answers import answer
from tests.support.story import Story, policy_of


def test_a_ship_adds_a_placeholder_for_each_repo_that_has_no_part():
    run = Story(repo="app")
    events = run.ship(repo=["app", "api", "web", "api"])
    assert [event.type for event in events] == ["ship.started", *["part.added"] * 2, *["limit.raised"] * 4]
    assert run.parts == [("app", None), ("api", None), ("web", None)]
    assert (run.tree.limits.cost, run.status.changes[0].reason) == (45, "ship of api, web")
    assert len(run.ship(repo=["api"])) == 1


def test_a_spec_names_its_repos_placeholder_and_the_next_spec_makes_a_part():
    run = Story()
    run.ship(repo=["api"])
    run.start("a", parent="r", repo="api", spec="1")
    assert (run.parts, run.tree.limits.cost) == ([(None, None), ("api", "1")], 30)
    run.start("b", parent="r", repo="api", spec="2")
    assert (run.parts[2:], run.tree.limits.cost) == ([("api", "2")], 45)
    assert run.status.changes[-1].reason == "new part for repo api, spec 2"


def test_a_planned_part_is_no_placeholder():
    run = Story(repo="api")
    run.plan(tasks=1)
    run.plan(tasks=1, spec="7")
    assert run.parts == [("api", None), ("api", "7")]


def test_a_child_that_names_nothing_shares_its_nearest_ancestors_part():
    run = Story()
    run.start("child", parent="r", spec="1", repo="api")
    run.start("grandchild", parent="child")
    run.plan("grandchild", tasks=4)
    run.plan("grandchild", tasks=2, spec="2")
    assert [(part.repo, part.spec, part.tasks) for part in run.status.parts] == [
        (None, None, None),
        ("api", "1", 4),
        ("api", "2", 2),
    ]


def test_a_repo_alone_finds_its_one_part_and_is_ambiguous_with_several():
    run = Story()
    run.plan(tasks=2, repo="api", spec="1")
    run.progress(done=1, repo="api")
    assert run.status.parts[1].done == 1
    run.plan(tasks=2, repo="api", spec="2")
    with pytest.raises(Refused, match="has 2 parts; name one with --spec"):
        run.plan(tasks=3, repo="api")


def test_progress_needs_a_plan_and_stays_within_it():
    run = Story()
    with pytest.raises(Refused, match="the run has no plan"):
        run.progress(done=0)
    run.plan(tasks=2)
    with pytest.raises(Refused, match="spec 9 has no plan"):
        run.progress(done=1, spec="9")
    with pytest.raises(Refused, match="has 2 tasks, not 3"):
        run.progress(done=3)
    run.progress(done=2)
    run.progress(done=0)
    assert run.status.parts[0].done == 0


def test_a_file_that_has_outgrown_its_plan_is_not_progress():
    run = Story()
    run.plan(file="plan.md", inputs=PlanCounts(tasks=2, criteria=3, done=1))
    run.progress(file="plan.md", inputs=PlanCounts(tasks=2, criteria=3, done=1))
    assert run.tree.parts[0][-3:] == (2, 3, 1)
    with pytest.raises(Refused, match="has 2 tasks, not 3"):
        run.progress(file="plan.md", inputs=PlanCounts(tasks=3, criteria=3, done=2))


def test_a_child_spends_from_its_roots_budget():
    run = Story(cost=1)
    run.start("child", parent="r")
    run.spend("child", cost=1)
    assert run.ask().message == "budget exhausted: cost"


@pytest.mark.parametrize(
    ("op", "options", "why"),
    [
        ("pause", {"run": "child"}, "cannot pause"),
        ("close", {"run": "child"}, "cannot close"),
        ("policy_apply", {"run": "child", "inputs": policy_of()}, "cannot set the policy"),
        ("start", {"run": "new", "parent": "r", "cost": 1}, "takes no limits"),
        ("start", {"run": "new", "parent": "r", "policy": "p.yaml"}, "takes no limits or policy"),
        ("start", {"run": "new", "parent": "stranger"}, "not in the tree"),
        ("start", {"run": "new"}, "not in the tree"),
        ("start", {"run": "child", "parent": "r"}, "already exists"),
        ("spend", {"run": "stranger", "cost": 1}, "no run 'stranger'"),
    ],
)
def test_what_a_child_may_not_do(op, options, why):
    run = Story()
    run.start("child", parent="r")
    with pytest.raises(Refused, match=why):
        getattr(run, op)(**options)


@pytest.mark.parametrize(("named", "part"), [({"repo": "api"}, ("api", None)), ({"spec": "2"}, ("app", "2"))])
def test_a_child_that_names_only_a_repo_or_only_a_spec_has_its_own_part(named, part):
    run = Story(repo="app", spec="1")
    run.start("child", parent="r", **named)
    assert run.parts == [("app", "1"), part]


def test_a_spec_finds_its_own_part_again():
    run = Story(spec="1")
    run.plan(spec="1", tasks=1)
    run.plan(spec="1", tasks=2)
    assert run.parts == [(None, "1")]


@pytest.mark.parametrize("counts", [(0, 0), (2, 3)])
def test_a_plan_answers_with_its_counts(counts):
    told = answer(Story().plan(tasks=counts[0], criteria=counts[1])[0], 2)
    assert (told.tasks, told.criteria) == counts
