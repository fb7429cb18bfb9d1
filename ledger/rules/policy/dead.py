"""Whether a condition can ever hold.

Each field needs only a few trial values: those that the condition names, their neighbours, and null. The search
takes fields as independent and gives up when it grows large, so it may miss a dead rule, but never accuses a live one.
"""

from collections.abc import Hashable, Iterable
from typing import Any

from ledger.rules.policy.paths import Path, find_path
from ledger.rules.policy.rules import Condition, Leaf, leaves

MOST_LEAF_TESTS = 50_000
MOST_FIELDS = 100
_OTHER = object()  # any text that the condition does not name


def can_fire(condition: Condition, paths: dict[str, Path], *, past_exhaustion: bool = False) -> bool:
    """With `past_exhaustion`: could it hold if AG-BUD-001 did not answer first?"""
    by_field: dict[str, list[Leaf]] = {}
    for leaf in leaves(condition):
        by_field.setdefault(leaf.field, []).append(leaf)
    trials: dict[Hashable, list[Any]] = {}
    for field, tests in by_field.items():
        if path := find_path(paths, field):
            trials[field] = _trial_values(path if past_exhaustion else path._replace(span=path.seen), tests)
        trials |= {leaf: [True, False] for leaf in tests if leaf.op == "glob"}
    budget = MOST_LEAF_TESTS // sum(map(len, by_field.values()))

    def search(chosen: dict[Hashable, Any], rest: list[Hashable]) -> bool:
        nonlocal budget
        budget -= 1
        if (result := _holds(condition, chosen)) is not None:
            return result
        return budget < 0 or not rest or any(search(chosen | {rest[0]: value}, rest[1:]) for value in trials[rest[0]])

    return len(trials) > MOST_FIELDS or search({}, list(trials))


def _trial_values(path: Path, tests: list[Leaf]) -> list[Any]:
    operands = (leaf.operand for leaf in tests if leaf.op not in ("exists", "glob"))
    named = [item for operand in operands for item in (operand if isinstance(operand, list) else [operand])]
    values: Iterable[Any]
    if path.kind is bool:
        values = [True, False]
    elif path.kind is int:
        ends = [end or 0 for end in path.span]
        values = filter(path.spans, {n + step for n in [*named, *ends] for step in (-1, 0, 1)})
    else:
        values = path.choices or [*set(named), _OTHER]
    return [*values, None] if path.nullable else list(values)


def _holds(condition: Condition, chosen: dict[Hashable, Any]) -> bool | None:
    """`None` while the answer depends on something not yet chosen."""
    if "field" in condition:
        leaf = Leaf.of(condition)
        if leaf.field not in chosen:
            return None
        if chosen[leaf.field] is _OTHER and leaf.op == "glob":
            return chosen.get(leaf)
        return leaf.test(chosen.get)(leaf.field)
    if "not" in condition:
        inner = _holds(condition["not"], chosen)
        return None if inner is None else not inner
    ((combiner, children),) = condition.items()
    results, decisive = [_holds(child, chosen) for child in children], combiner == "any"
    return decisive if decisive in results else None if None in results else not decisive
