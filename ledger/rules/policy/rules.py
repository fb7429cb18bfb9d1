"""Rules, the predicate language, and how hits become a decision."""

import operator
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ledger.common.models import Model, Name, Text
from ledger.rules.policy.fields import Facts

Verdict = Literal["ALLOW", "REQUIRE_APPROVAL", "BLOCK"]
Mode = Literal["enforce", "shadow"]
Condition = Mapping[str, Any]
Value = bool | int | str | None

# Built into the check; no policy can change them.
CLOSED, UNATTESTED, EXHAUSTED = "RUN-001", "RUN-002", "AG-BUD-001"
CAP_USED_UP, CAP_OVERRUN = "CAP-001", "CAP-002"
NO_ROOM, NO_PRICE = "RUN-003", "RUN-004"
FROZEN = "FRZ-001"
QUOTA_REACHED = "QUOTA-001"
# Of the baseline. They stop a run that is out of money although its known cost is under the limit.
OVERRUN, UNKNOWN_OVER_LIMIT = "AG-BUD-003", ("AG-BUD-005", "AG-BUD-006")
NEARING_A_LIMIT = "AG-BUD-002"  # also of the baseline
OUT_OF_BUDGET = frozenset({EXHAUSTED, NO_ROOM, CAP_USED_UP, CAP_OVERRUN, OVERRUN, *UNKNOWN_OVER_LIMIT})
LABELS = "run.labels."

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "equals": operator.eq,
    "not_equals": operator.ne,
    "in": lambda value, items: value in items,
    "not_in": lambda value, items: value not in items,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "glob": fnmatchcase,
    "exists": lambda value, wanted: bool(wanted),
}


class Leaf(NamedTuple):
    field: str
    op: str
    operand: Any

    @classmethod
    def of(cls, condition: Condition) -> "Leaf":
        (op,) = condition.keys() - {"field"}
        return cls(condition["field"], op, condition[op])

    def test(self, read: Callable[[Any], Value]) -> Callable[[Any], bool]:
        """The leaf as a test of whatever `read` takes its value from."""
        compare, operand = COMPARISONS[self.op], self.operand
        if_null = self.op == "exists" and not operand
        return lambda source: if_null if (value := read(source)) is None else compare(value, operand)


class Hit(NamedTuple):
    """`values` are those that a policy's rule read. A built-in rule has none."""

    rule_id: str
    verdict: Verdict
    message: str
    mode: Mode = "enforce"
    values: dict[str, Value] | None = None


class Rule(Model):
    rule_id: Name
    when: dict[str, Any]
    verdict: Literal["BLOCK", "REQUIRE_APPROVAL"]
    message: Text
    mode: Mode = "enforce"
    notify: bool = False


class Policy(Model):
    """`text` is the baseline and the policy file as one YAML stream, `hash` its SHA-256, `rules` the two merged."""

    hash: str
    text: str
    rules: tuple[Rule, ...]
    added: str = ""  # under the service, a runner's own rules on top

    @cached_property
    def _compiled(self) -> list[tuple[Callable[[Facts], bool], Rule]]:
        return [(_compile(rule.when), rule) for rule in self.rules]

    def hits(self, facts: Facts, approved: Container[str] = ()) -> list[Hit]:
        return [
            Hit(rule.rule_id, rule.verdict, rule.message, rule.mode, _values(rule.when, facts))
            for holds, rule in self._compiled
            if holds(facts) and not (rule.verdict == "REQUIRE_APPROVAL" and rule.rule_id in approved)
        ]

    def to_notify(self, hits: Iterable[Hit], notified: Container[str]) -> tuple[str, ...]:
        new = [hit.rule_id for hit in hits if hit.rule_id not in notified]
        return tuple(rule.rule_id for rule in self.rules if rule.notify and rule.rule_id in new) if new else ()


def decision_of(hits: Iterable[Hit], *, shadow: bool = False) -> Verdict:
    """The most restrictive verdict among the enforced hits, or among all."""
    decision: Verdict = "ALLOW"
    for hit in hits:
        if decision != "BLOCK" and (shadow or hit.mode == "enforce"):
            decision = hit.verdict
    return decision


def halts(decision: Verdict, *, unattended: bool) -> bool:
    """With nobody to ask for an approval, an agent would be refused the one tool and go on spending."""
    return decision == "BLOCK" or (unattended and decision == "REQUIRE_APPROVAL")


def deciding(hits: tuple[Hit, ...]) -> list[Hit]:
    decision = decision_of(hits)
    return [hit for hit in hits if hit.mode == "enforce" and hit.verdict == decision]


def message_of(hits: tuple[Hit, ...]) -> str:
    return (hits and "; ".join(hit.message for hit in deciding(hits))) or "within budget"


def leaves(condition: Condition) -> Iterator[Leaf]:
    if "field" in condition:
        yield Leaf.of(condition)
    else:
        for child in [condition["not"]] if "not" in condition else next(iter(condition.values())):
            yield from leaves(child)


def _reader(path: str) -> Callable[[Facts], Value]:
    if path.startswith(LABELS):
        label = path.removeprefix(LABELS)
        return lambda facts: facts.run.labels.get(label)
    return operator.attrgetter(path)


def _values(condition: Condition, facts: Facts) -> dict[str, Value]:
    return {leaf.field: _reader(leaf.field)(facts) for leaf in leaves(condition)}


def _compile(condition: Condition) -> Callable[[Facts], bool]:
    if "field" in condition:
        return Leaf.of(condition).test(_reader(condition["field"]))
    if "not" in condition:
        inner = _compile(condition["not"])
        return lambda facts: not inner(facts)
    ((combiner, children),) = condition.items()
    tests, decisive = [_compile(child) for child in children], combiner == "any"

    def combined(facts: Facts) -> bool:
        for test in tests:
            if test(facts) is decisive:
                return decisive
        return not decisive

    return combined
