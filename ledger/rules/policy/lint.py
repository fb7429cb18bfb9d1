"""A policy's text becomes rules, or a list of everything that is wrong with it."""

from collections.abc import Iterator
from functools import lru_cache
from hashlib import sha256
from typing import Any

from pydantic import ValidationError

from ledger.common.errors import did_you_mean
from ledger.common.models import problems as validation_problems
from ledger.common.yaml_document import Document, Place, Problem, parse
from ledger.rules.policy.dead import can_fire
from ledger.rules.policy.paths import Path, all_paths, find_path
from ledger.rules.policy.rules import CLOSED, COMPARISONS, EXHAUSTED, UNATTESTED, Policy, Rule

MOST_RULES = 200
Findings = Iterator[tuple[Place, str]]

_NEXT_DOCUMENT = "---\n"
_COMBINERS = ("any", "all", "not")
_ONLY_FOR = {"gt": int, "gte": int, "lt": int, "lte": int, "glob": str}


@lru_cache(maxsize=16)
def lint(baseline: str, own: str = "", added: str = "") -> tuple[Policy, list[Problem]]:
    """The baseline with a policy file's text on top. The policy is fit for use only if there are no problems."""
    rules: dict[str, Rule] = {}
    found: list[Problem] = []
    for text in (baseline, own, added):
        document = parse(text)
        found += document.problems
        found += [Problem(document.line(place), message) for place, message in _merge(document, rules)]
    text = baseline + _NEXT_DOCUMENT + own if own else baseline
    ordered = tuple(rules[rule_id] for rule_id in sorted(rules))
    digest = sha256((text + _NEXT_DOCUMENT + added if added else text).encode()).hexdigest()
    return Policy(hash=digest, text=text, rules=ordered, added=added), sorted(found)


def is_faithful(policy: Policy) -> bool:
    """Whether the hash and the rules are those that the policy's text gives."""
    baseline, _, own = policy.text.partition(_NEXT_DOCUMENT)
    return lint(baseline, own, policy.added)[0] == policy


def _merge(document: Document, rules: dict[str, Rule]) -> Findings:
    top = {} if document.data is None else document.data
    entries = (top.get("rules") or []) if isinstance(top, dict) else None
    if not isinstance(entries, list) or len(entries) > MOST_RULES:
        yield ("rules",), f"a policy is `rules:` and a list of at most {MOST_RULES} rules"
        return
    for key in top.keys() - {"rules"}:
        yield (key,), f"unknown key {key!r}{did_you_mean(key, ['rules'])}"
    paths, inherited = all_paths(), dict(rules)
    first_at: dict[str, int] = {}
    for number, entry in enumerate(entries):
        place: Place = ("rules", number)
        if not isinstance(entry, dict):
            yield place, "a rule is a mapping with rule_id, when, verdict and message"
            continue
        rule_id = str(entry.get("rule_id", "")).strip()
        if rule_id in first_at:
            yield (*place, "rule_id"), f"rule_id {rule_id!r} is already used on line {first_at[rule_id]}"
        elif rule_id in (CLOSED, UNATTESTED, EXHAUSTED):
            yield (*place, "rule_id"), f"{rule_id} is built in, and cannot be changed"
        elif rule_id:
            first_at[rule_id] = document.line((*place, "rule_id"))
        if isinstance(entry.get("when"), dict):
            yield from _when(entry["when"], (*place, "when"), paths)
        try:
            base = inherited[rule_id].model_dump() if rule_id in inherited else {}
            rules[rule_id] = Rule.model_validate(base | entry)
        except ValidationError as error:
            yield from (((*place, *inner), text) for inner, text in validation_problems(error, Rule))


def _when(condition: dict[str, Any], place: Place, paths: dict[str, Path]) -> Findings:
    if malformed := list(_condition(condition, place, paths)):
        yield from malformed
    elif not can_fire(condition, paths):
        if can_fire(condition, paths, past_exhaustion=True):
            yield place, f"dead rule: it needs a used-up limit, and then {EXHAUSTED} answers before any rule runs"
        else:
            yield place, "dead rule: no values satisfy its conditions"


def _condition(condition: Any, place: Place, paths: dict[str, Path]) -> Findings:
    if isinstance(condition, dict) and "field" in condition:
        yield from _leaf(condition, place, paths)
    elif not isinstance(condition, dict) or len(condition) != 1 or next(iter(condition)) not in _COMBINERS:
        keys = condition.keys() - {*_COMBINERS, *COMPARISONS} if isinstance(condition, dict) else ()
        hint = "".join(did_you_mean(key, ["field", *_COMBINERS]) for key in sorted(keys))
        yield place, f"a condition is one of any:, all:, not: or {{field: PATH, OP: VALUE}}{hint}"
    else:
        ((combiner, inner),) = condition.items()
        if combiner == "not":
            yield from _condition(inner, (*place, combiner), paths)
        elif not isinstance(inner, list) or not inner:
            yield (*place, combiner), f"{combiner}: takes a list of one or more conditions"
        else:
            for number, child in enumerate(inner):
                yield from _condition(child, (*place, combiner, number), paths)


def _leaf(leaf: dict[str, Any], place: Place, paths: dict[str, Path]) -> Findings:
    name, ops = str(leaf["field"]), [key for key in leaf if key != "field"]
    path = find_path(paths, name)
    if path is None:
        ending_so = [known for known in paths if known.endswith(f".{name}")]
        hint = f"; did you mean {ending_so[0]!r}?" if ending_so else did_you_mean(name, paths)
        yield (*place, "field"), f"unknown path {name!r}{hint or '; `runtab policy fields` lists them'}"
    if len(ops) != 1:
        yield place, f"a leaf takes exactly one of {', '.join(COMPARISONS)}; combine leaves with all:"
    for op in ops:
        if op not in COMPARISONS:
            yield (*place, op), f"unknown operator {op!r}{did_you_mean(op, COMPARISONS)}"
        elif path:
            yield from (((*place, op), text) for text in _operand(path, name, op, leaf[op]))


def _operand(path: Path, name: str, op: str, operand: Any) -> Iterator[str]:
    if op == "exists":
        if not isinstance(operand, bool):
            yield "exists takes true or false"
    elif _ONLY_FOR.get(op, path.kind) is not path.kind:
        yield f"{op} does not apply to {name}, which is {path.type_text}"
    elif (op in ("in", "not_in")) != isinstance(operand, list):
        yield f"{op} takes {'one value' if isinstance(operand, list) else 'a list'}"
    else:
        for value in operand if isinstance(operand, list) else [operand]:
            if type(value) is not path.kind:
                hint = "; use exists" if value is None else "; put it in quotes" if path.kind is str else ""
                yield f"{name} is {path.type_text}, and cannot be compared with {value!r}{hint}"
            elif path.choices and op != "glob" and value not in path.choices:
                yield f"{name} is one of {path.type_text}, never {value!r}{did_you_mean(value, path.choices)}"
            elif isinstance(value, int) and not path.spans(value):
                yield f"{value} is outside the range of {name}, which is {path.type_text}"
