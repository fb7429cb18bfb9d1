import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ledger.config.settings import BASELINE
from ledger.rules.budget.check import judge
from ledger.rules.budget.commands import Check
from ledger.rules.policy.dead import can_fire
from ledger.rules.policy.lint import is_faithful, lint
from ledger.rules.policy.paths import all_paths
from ledger.rules.policy.rules import Policy, Rule
from tests.support.story import Story, call, policy_of

B = "derived.budget."


def problems(text):
    return lint(BASELINE.read_text(), text)[1]


def about(when):
    found = problems(f"rules:\n- {{rule_id: R, verdict: BLOCK, message: m, when: {when}}}")
    return "; ".join(message for _, message in found)


def test_every_problem_is_reported_in_one_pass_with_its_line():
    found = problems("""\
rules:
  - rule_id: A
    verdict: DENY
    message: m
    when:
      any:
        - {field: derived.budget.money_pct_usd, gte: 80}
        - {field: derived.budget.money_pct_used, gte: 800}
  - rule_id: A
    verdict: BLOCK
    message: m
    message: again
    mod: shadow
    when: {field: derived.budget.steps_pct_used, gte: 100}
rule: []
""")
    assert found == [
        (3, "verdict: should be 'BLOCK' or 'REQUIRE_APPROVAL'"),
        (7, "unknown path 'derived.budget.money_pct_usd'; did you mean 'derived.budget.money_pct_used'?"),
        (8, "800 is outside the range of derived.budget.money_pct_used, which is integer 0–100 or null"),
        (9, "rule_id 'A' is already used on line 2"),
        (12, "the key 'message' is repeated"),
        (13, "unknown key 'mod'; did you mean 'mode'?"),
        (14, "dead rule: it needs a used-up limit, and then AG-BUD-001 answers before any rule runs"),
        (15, "unknown key 'rule'; did you mean 'rules'?"),
    ]


@pytest.mark.parametrize(
    ("when", "problem"),
    [
        ("{field: money_overrun, equals: true}", "did you mean 'derived.budget.money_overrun'"),
        ("{field: zzz, equals: true}", "`runtab policy fields` lists them"),
        ("{field: run.labels., exists: true}", "unknown path"),
        ("{field: context.stage, equals: verfy}", "did you mean 'verify'"),
        ("{field: context.stage, gt: 1}", "gt does not apply"),
        ("{field: context.cost_estimate.tokens, glob: '1*'}", "glob does not apply"),
        ("{field: context.cost_estimate.tokens, gt: '5'}", "cannot be compared with '5'"),
        ("{field: context.cost_estimate.tokens, gt: true}", "cannot be compared with True"),
        ("{field: context.cost_estimate.tokens, gt: 0.5}", "cannot be compared with 0.5"),
        ("{field: context.cost_estimate.tokens, gt: -1}", "outside the range"),
        ("{field: context.unit, equals: 128}", "put it in quotes"),
        ("{field: context.unit, equals: null}", "use exists"),
        ("{field: context.unit, in: a}", "takes a list"),
        ("{field: context.unit, equals: [a]}", "takes one value"),
        ("{field: context.unit, exists: 1}", "true or false"),
        ("{field: context.unit, equal: a}", "did you mean 'equals'"),
        ("{field: context.unit}", "exactly one of"),
        ("{field: context.cost_estimate.tokens, gt: 1, lt: 5}", "combine leaves with all:"),
        ("{anyy: []}", "did you mean 'any'"),
        ("{any: [], all: []}", "a condition is one of"),
        ("{all: []}", "one or more conditions"),
        ("{all: {field: context.unit, exists: true}}", "one or more conditions"),
        ("{not: [a]}", "a condition is one of"),
        ("steps > 5", "should be a mapping"),
    ],
)
def test_a_malformed_condition(when, problem):
    assert problem in about(when)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("- a", "a policy is `rules:`"),
        ("rules: 3", "a policy is `rules:`"),
        ("rules: [a]", "a rule is a mapping"),
        ("rules: [{rule_id: AG-BUD-001, mode: shadow}]", "is built in"),
        ("rules: [{rule_id: NEW, mode: shadow}]", "is required"),
        ("rules: [" + "{}," * 201 + "]", "at most 200 rules"),
        ("rules: !!python/object/apply:os.getcwd []", "is not supported"),
        ("rules: [", "not valid YAML"),
        ("rules: " + "[" * 5000 + "]" * 5000, "too large"),
        ("rules: &a [*a]", "too large"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(28)), "too large"),
    ],
    ids=lambda value: value[:24],
)
def test_a_malformed_policy(text, problem):
    assert any(problem in message for _, message in problems(text))


@pytest.mark.parametrize("text", ["", "# nothing yet", "rules:", "rules: []", "---\nrules: []\n"])
def test_an_empty_policy_is_the_baseline(text):
    assert policy_of(text).rules == policy_of().rules
    assert is_faithful(policy_of(text))


@pytest.mark.parametrize(
    ("when", "why"),
    [
        (f"{{all: [{{field: {B}money_pct_used, gte: 90}}, {{field: {B}money_pct_used, lt: 50}}]}}", "no values"),
        (f"{{all: [{{field: {B}steps_remaining, gt: 4}}, {{field: {B}steps_remaining, lt: 5}}]}}", "no values"),
        ("{all: [{field: context.tool, equals: a}, {field: context.tool, glob: 'b*'}]}", "no values"),
        ("{all: [{field: context.tool, glob: 'b*'}, {not: {field: context.tool, glob: 'b*'}}]}", "no values"),
        ("{all: [{field: context.tool, exists: false}, {field: context.tool, not_equals: a}]}", "no values"),
        ("{field: context.stage, not_in: [work, verify, land]}", "no values"),
        ("{field: context.stage, glob: 'x*'}", "no values"),
        ("{field: context.tool, in: []}", "no values"),
        (f"{{field: {B}money_known, exists: false}}", "no values"),
        (f"{{field: {B}money_remaining_cents, lte: 0}}", "AG-BUD-001"),
        (f"{{field: {B}steps_pct_used, gte: 100}}", "AG-BUD-001"),
        (f"{{any: [{{field: {B}seconds_remaining, lt: 1}}, {{field: {B}tokens_pct_used, gt: 99}}]}}", "AG-BUD-001"),
    ],
)
def test_a_dead_rule(when, why):
    assert about(when).startswith("dead rule") and why in about(when)


@pytest.mark.parametrize(
    "when",
    [
        f"{{field: {B}invocations_pct_used, gte: 100}}",
        f"{{field: {B}reruns_remaining, lte: 0}}",
        f"{{field: {B}money_remaining_cents, lte: 1}}",
        f"{{field: {B}steps_pct_used, gte: 99}}",
        f"{{field: {B}steps_pct_used, not_in: [0, 99]}}",
        f"{{field: {B}steps_remaining, gt: 1000000}}",
        f"{{not: {{field: {B}steps_pct_used, lte: 100}}}}",
        "{all: [{field: context.tool, glob: 'a*'}, {field: context.tool, glob: '*b'}]}",
        "{field: context.tool, not_in: [a, b]}",
    ],
)
def test_a_live_rule_at_the_edge(when):
    assert about(when) == ""


def test_a_condition_too_large_to_search_is_given_the_benefit_of_the_doubt():
    def either(n):
        return {"any": [{"field": f"run.labels.{side}{n}", "exists": True} for side in "ab"]}

    never = {"field": "context.stage", "in": []}
    assert "dead rule" in about(json.dumps({"all": [either(0), either(1), never]}))
    assert about(json.dumps({"all": [*map(either, range(40)), never]})) == ""


def _leaves(path):
    name = path.name.replace("<name>", "team")
    value = st.sampled_from(path.choices or {int: [0, 1, 2, 50, 99, 100], bool: [True, False], str: "ab"}[path.kind])
    tests = {"equals": value, "not_equals": value, "exists": st.booleans()}
    tests |= dict.fromkeys(("in", "not_in"), st.lists(value, max_size=3))
    tests |= dict.fromkeys(("gt", "gte", "lt", "lte") if path.kind is int else (), value)
    tests |= {"glob": st.sampled_from(["*", "a*", "?", "w*"])} if path.kind is str else {}
    return st.one_of(st.fixed_dictionaries({"field": st.just(name), op: operand}) for op, operand in tests.items())


def _combined(inner):
    several = st.lists(inner, min_size=1, max_size=3)
    return st.one_of(st.fixed_dictionaries({key: inner if key == "not" else several}) for key in ("any", "all", "not"))


# Few fields at a time, so that leaves often meet on one.
conditions = st.lists(st.sampled_from(list(all_paths().values())), min_size=1, max_size=2).flatmap(
    lambda paths: st.recursive(st.one_of(map(_leaves, paths)), _combined, max_leaves=6)
)


def _situations():
    """Real checks, at the edges of every limit."""
    for limit in (0, 1, 2, 100):
        for used in {0, 1, limit // 2, max(limit - 1, 0)}:
            limits = dict.fromkeys(("cost", "minutes", "invocations", "reruns", "steps", "tokens"), limit)
            for name, stage, edge in [(None, "work", 0), ("a", "verify", 1), ("zz", "land", 1)]:
                run = Story(**limits, label={"team": name} if name else {})
                run.spend(cost=used, steps=used, tokens=used, invocations=used + edge, reruns=used + edge)
                run.wait(minutes=used)
                if edge:
                    run.spend(cost="0.995")
                    run.wait(seconds=59.5)
                    run.reads(call("a", 0), totals={"s": 1}, gaps=["cut"])
                options = {"tool": name, "unit": name, "runner": name, "estimate_unknown": name == "a"}
                yield run, {"stage": stage, "underway": True, "estimate_cost": used, "estimate_tokens": used, **options}


SITUATIONS = list(_situations())


@settings(max_examples=400)
@given(conditions)
def test_a_rule_that_really_fires_is_never_called_dead(when):
    policy = Policy(hash="", text="", rules=(Rule(rule_id="R", when=when, verdict="BLOCK", message="m"),))
    hits = (judge(run.tree, Check(run="r", **options), run.clock.now, policy).hits for run, options in SITUATIONS)
    assert can_fire(when, all_paths()) or not any(hit.rule_id == "R" for found in hits for hit in found)


def test_lint_goes_on_past_a_rule_that_is_no_mapping_and_looks_inside_not():
    rule = "rule_id: R\n  verdict: BLOCK\n  message: m\n  when:\n    not:\n      {field: money_known, equals: true}"
    (first, _), (second, message) = problems(f"rules:\n- nonsense\n- {rule}")
    assert (first, second) == (2, 8) and f"did you mean '{B}money_known'?" in message


@pytest.mark.parametrize(("count", "refused"), [(200, False), (201, True)])
def test_the_most_rules(count, refused):
    rule = {"verdict": "BLOCK", "message": "m", "when": {"field": "context.tool", "exists": True}}
    assert bool(problems(json.dumps({"rules": [rule | {"rule_id": f"R{n}"} for n in range(count)]}))) == refused


def test_every_path_says_what_it_means():
    assert [path.name for path in all_paths().values() if not path.meaning] == []
