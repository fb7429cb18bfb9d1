"""Where a tree stands and what to do next: plain words, the steps that let it go on, and how to price a model."""

import json
import shlex
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from math import ceil
from typing import NamedTuple

from ledger.common.money import ZERO, dollars
from ledger.rules.access.roles import ROLES
from ledger.rules.budget.balances import Balance, Balances, cap_hits, stops
from ledger.rules.budget.check import judge, usage_of, used_up
from ledger.rules.budget.commands import CLEARED, Check
from ledger.rules.budget.freeze import Freeze
from ledger.rules.budget.limits import MINUTE, Amount, Limit
from ledger.rules.budget.parts import only_verification_is_left
from ledger.rules.budget.state import Flag, Tree
from ledger.rules.policy.rules import EXHAUSTED, NO_ROOM, OVERRUN, QUOTA_REACHED, UNATTESTED, Hit
from ledger.views.descriptions import is_out_of_money

HEADROOM = Decimal("1.25")
VERIFIED, FAILED, NO_PROGRESS = "verified", "failed", "no progress"
FAILURES = FAILED, NO_PROGRESS
NEW_SESSION = "That is the most for one session; start a new one, as with /clear."
HOW_TO_GO_ON = "A job that still waits, as with --wait, goes on by itself. Resume the agent only if it has exited."
RESULTS = {True: "passed", False: "failed", None: "no result yet"}


class Step(NamedTuple):
    """One of the ledger's commands, for the run or the cap `name`."""

    op: str
    name: str
    options: dict[str, str]

    @property
    def command(self) -> str:
        options = [word for option, value in self.options.items() for word in (f"--{option}", value)]
        words = [*options, "--", self.name] if self.name.startswith("-") else [self.name, *options]
        return f"runtab {self.op.replace('_', ' ')} {shlex.join(words)}"


class Situation(NamedTuple):
    """`words` are whole sentences, or empty if there is nothing to say. A tree may wait with no step to offer."""

    words: str = ""
    steps: tuple[Step, ...] = ()
    waits: bool = False  # the check that stopped it would be refused again, or its runner has given up
    is_frozen: bool = False


def situation(tree: Tree, now: datetime, balances: Balances | None = None, freeze: Freeze | None = None) -> Situation:
    """Without `balances`, those that the stopping check saw are taken to stand until they reset, as is its freeze."""
    if balances is None and tree.stopped_by:
        freeze = tree.stopped_by.freeze
    if freeze and tree.phase != "closed":
        words = [_sentence(freeze.hit.message), "Nothing lets this run go on until the freeze is lifted."]
        return Situation(" ".join(words), waits=is_stopped(tree), is_frozen=True)
    if tree.stopped_by is None or not is_stopped(tree):
        return Situation() if tree.phase == "closed" else _as_it_ended(tree)
    if balances is None:
        balances = tuple(balance for balance in tree.stopped_by.inputs or () if now < balance.resets)
    now, check = tree.time_at(now), tree.stopped_by.command
    # A cap that stops the tree would hide what else does.
    full = tuple(balance for balance in balances if stops(balance, check.known_estimate))
    judged = judge(tree, check, now, tree.policy, tuple(balance for balance in balances if balance not in full))
    hits = [hit for hit in judged.hits if hit.mode == "enforce"]
    if not (hits or full):
        return Situation(" ".join([_freed(tree), *_reviews(tree)]))
    words = list(dict.fromkeys(said for hit in hits for said in _causes(tree, hit, check, now, judged.under_grace)))
    words += [_sentence(hit.message) for hit in cap_hits(full, check.known_estimate)]
    words += _what_would_free_money(tree, hits, full, now)
    member = member_owning(tree)
    is_session = tree.owner.first_use == "session"
    would_follow_a_grant = is_session and any(is_members(each, member) for each in full)
    steps = [
        *(() if would_follow_a_grant else _raise(tree, hits, check, now)),
        *(ask_step(each) if is_members(each, member) else extension_step(each, check.known_estimate) for each in full),
        *(step for hit in hits for step in _decisions(tree, hit, now)),
    ]
    if member and not all(map(_is_for_members, steps)):
        is_spent = is_session and any(step.op == "raise" for step in steps)
        words.append(NEW_SESSION if is_spent else "An approver can let this run go on.")
    words = [*_reviews(tree), *words] if only_landing_waits(tree) else [*words, *_reviews(tree)]
    return Situation(" ".join(words), tuple(steps), waits=True)


def commands_for(tree: Tree, found: Situation) -> list[str]:
    """Ready to paste."""
    return [step.command for step in _offered(tree, found)]


def _offered(tree: Tree, found: Situation) -> list[Step]:
    """A session waits for no approver, so it has only those that its member may run."""
    return [step for step in found.steps if tree.owner.first_use != "session" or _is_for_members(step)]


def needs_approver(tree: Tree, found: Situation, role: str | None) -> bool:
    """Whether a token of that role could not take the steps itself. With no token, one can take any."""
    steps = _offered(tree, found)
    return any(step.op not in actions for name, actions in ROLES.items() if name == role for step in steps)


def steps_heading(needs_approver: bool) -> str:
    return "To go on, ask an approver to run" if needs_approver else "To go on"


def is_members_affair(found: Situation) -> bool:
    """Nothing but the member's own allowance stops it, so it is for them to ask, and not for on-call."""
    return {step.op for step in found.steps} == {"cap_ask"}


def member_owning(tree: Tree) -> str | None:
    return tree.owner.user if tree.owner.is_member else None


def is_members(balance: Balance, member: str | None) -> bool:
    return member is not None and balance.value == member


def ask_step(balance: Balance) -> Step:
    """The command asks for the reason, which only the member knows."""
    return Step("cap_ask", balance.name, {})


def _is_for_members(step: Step) -> bool:
    return step.op in ROLES["member"]


def is_stopped(tree: Tree) -> bool:
    """Its latest check was refused. Once a run is verified, that matters only if the check was for landing."""
    if tree.stopped_by is None or tree.outcome == CLEARED:
        return False
    return tree.stopped_by.command.stage == "land" or not (tree.outcome == VERIFIED and _is_finished(tree))


def has_failed(tree: Tree) -> bool:
    return tree.outcome in FAILURES and tree.phase != "closed"


def only_landing_waits(tree: Tree) -> bool:
    return is_stopped(tree) and _is_finished(tree)


def state_text(phase: str, outcome: str | None) -> str:
    """For people, how the work ended says more than that it is paused."""
    return outcome if outcome and phase != "closed" else phase


def state_and_outcome(phase: str, outcome: str | None) -> str:
    """For a heading, which has room for why a run was closed."""
    return f"closed, {outcome}" if outcome and phase == "closed" else state_text(phase, outcome)


def results(tree: Tree) -> dict[str, bool | None]:
    """`None` for a mandatory check that has no result yet."""
    return dict.fromkeys(tree.required) | tree.passed


def tasks_done(tree: Tree) -> tuple[int, int] | None:
    """Done, and planned."""
    planned = [part for part in tree.parts if part.tasks is not None]
    return (sum(part.done for part in planned), sum(part.tasks or 0 for part in planned)) if planned else None


def extension(balance: Balance, estimate: Decimal | None = None) -> str:
    return extension_step(balance, estimate).command


def extension_step(balance: Balance, estimate: Decimal | None = None) -> Step:
    """It gives a cap room for the estimate, and a tenth of its amount besides."""
    lacking = max(Decimal(), balance.at_least + balance.held + balance.reserved + (estimate or 0) - balance.amount)
    value = {"value": balance.value} if balance.value else {}
    reason = f"{dollars(balance.at_least)} of {dollars(balance.amount)} was spent"
    reason += f", and {dollars(taken)} held or reserved" if (taken := balance.held + balance.reserved) else ""
    cost = str(ceil(lacking + balance.amount / 10))
    return Step("cap_extend", balance.name, {"cost": cost, **value, "reason": reason})


def resolution(run: str, seq: int, hold: str | None) -> Step:
    """It states the amount of an unknown cost."""
    return Step("spend", run, ({"hold": hold} if hold else {"resolves": str(seq)}) | {"cost": "USD"})


def explained(flag: Flag) -> str:
    return f"{flag.reason}; {how_to_price(flag.unpriced)}" if flag.unpriced else flag.reason


def how_to_price(name: str) -> str:
    return (
        "add to .runtab/settings.yaml, in dollars per million tokens: "
        f"prices: {{{json.dumps(name, ensure_ascii=False)}: {{input: N, output: N, cache_read: N, cache_write: N}}}}"
    )


def repricing(name: str) -> str:
    """The command that gives recorded calls the price of that name, once the settings have it."""
    return shlex.join(["runtab", "reprice", "--model", model_priced(name), "--reason", "it had no price"])


def model_priced(name: str) -> str:
    """A price's name may go on with a tier or a host."""
    return name.partition(" ")[0]


def _as_it_ended(tree: Tree) -> Situation:
    if has_failed(tree) and tree.outcome_reason:
        return Situation(_sentence(tree.outcome_reason), waits=True)
    words = _reviews(tree)
    if tree.outcome and not words:
        words = ["Its command failed."] if tree.outcome == FAILED else []
        words += [_no_result(name) for name in _without_result(tree) if name in tree.expiring]
    return Situation(" ".join(words))


def _no_result(name: str) -> str:
    return f'The mandatory check "{name}" has no result yet.'


def _what_would_free_money(tree: Tree, hits: list[Hit], full: Balances, now: datetime) -> Iterator[str]:
    reserved = tree.reserved(now) if any(map(_lacks_money, hits)) else 0
    if reserved or any(balance.reserved for balance in full):
        yield "Calls of unknown cost keep money reserved; `runtab report` gives the commands that free it."
    if any(balance.held for balance in full):
        yield "Runs under the cap hold money; `runtab status RUN` lists a run's holds, and an approver can free one."


def _is_about_the_cost_limit(path: str) -> bool:
    return path.startswith("derived.budget.money_") and not path.endswith("known")


def _raise(tree: Tree, hits: list[Hit], check: Check, now: datetime) -> Iterator[Step]:
    usage, short = usage_of(tree, now), list[Limit]()
    for hit in hits:
        if hit.rule_id == EXHAUSTED:
            short += _used_up(tree, check, now)
        elif hit.verdict == "BLOCK" and tree.limits.cost and _lacks_money(hit):
            short.append("cost")
    used: dict[Limit, Amount] = {
        "cost": usage.at_least + usage.held + (check.estimate_cost or 0),
        "minutes": ceil(usage.time / MINUTE),
    }
    options: dict[str, str] = {}
    for name in short:
        needed = max(used[name] if name in used else getattr(usage, name), getattr(tree.limits, name))
        options[name] = str(ceil(needed * HEADROOM))
    if short:  # the reason is recorded as it is pasted, so it states a fact
        amounts = ", ".join(_used(tree, name, now) for name in dict.fromkeys(short))
        reason = f"stopped {'after' if amounts.startswith('at least') else 'at'} {amounts}"
        yield Step("raise", tree.name, options | {"reason": reason})


def _decisions(tree: Tree, hit: Hit, now: datetime) -> list[Step]:
    if hit.rule_id == QUOTA_REACHED and hit.values is None:
        used = max(each.used for each in tree.quota_seen(now) if each.window == "week")
        more = str(min(100, used + 10) if used < 100 else 0)
        return [Step("raise", tree.name, {"quota": more, "reason": f"stopped at {used}% of the weekly quota"})]
    if hit.rule_id == UNATTESTED:
        return [Step("attest", tree.name, {"name": name, "result": "pass"}) for name in _without_result(tree)]
    return [Step("approve", tree.name, {"rule": hit.rule_id})] if hit.verdict == "REQUIRE_APPROVAL" else []


def _causes(tree: Tree, hit: Hit, check: Check, now: datetime, under_grace: bool) -> list[str]:
    if hit.rule_id == UNATTESTED:
        return [_no_result(name) for name in _without_result(tree)]
    if hit.rule_id == EXHAUSTED or (tree.limits.cost and is_out_of_money(hit)):
        names: list[Limit] = _used_up(tree, check, now) if hit.rule_id == EXHAUSTED else ["cost"]
        words = [f"Budget exhausted: {', '.join(_used(tree, name, now) for name in names)}."]
        words += ["The grace is used up too."] if under_grace else []
        return words + ([_too_dear(tree, check, now)] if hit.rule_id in (NO_ROOM, OVERRUN) else [])
    said = _sentence(hit.message)
    if hit.values is not None:
        verdict = "Waits for approval" if hit.verdict == "REQUIRE_APPROVAL" else "Blocked by the policy"
        said = _sentence(f"{verdict}: {hit.message}")
    return [said, f"Spent: {_used(tree, 'cost', now)}."] if tree.limits.cost and _lacks_money(hit) else [said]


def _too_dear(tree: Tree, check: Check, now: datetime) -> str:
    held = f", and {dollars(amount)} is held" if (amount := usage_of(tree, now).held) else ""
    return f"The next step could cost {dollars(check.least_cost or check.estimate_cost or ZERO)}{held}."


def _freed(tree: Tree) -> str:
    assert tree.stopped_by
    just_raised = tree.changes and tree.changes[-1].seq == tree.seq  # or else a release may have made the room
    was_short = any(hit.rule_id == EXHAUSTED or (just_raised and is_out_of_money(hit)) for hit in tree.stopped_by.hits)
    change = "The limit was raised" if was_short else "What stopped it is gone"
    if tree.corrected_at > (tree.changes[-1].seq if tree.changes else 0) and (
        was_short or tree.corrected_at == tree.seq
    ):
        change = "A cost was corrected"
    return f"{change}, so the run may go on. {HOW_TO_GO_ON}"


def _reviews(tree: Tree) -> list[str]:
    if failed := [name for name, passed in tree.passed.items() if not passed]:
        return [f'The check "{name}" failed: fix the work, then run that check again.' for name in failed]
    how = "tested" if list(tree.passed) == ["tests"] else "reviewed"
    return [f"The work is finished and {how}; only landing waits."] if only_landing_waits(tree) else []


def _is_finished(tree: Tree) -> bool:
    """Every task is done and every check has passed. With no plan, only the runner can say so."""
    done = only_verification_is_left(tree) if tasks_done(tree) else tree.outcome == VERIFIED
    return done and bool(tree.passed) and all(results(tree).values())


def _without_result(tree: Tree) -> list[str]:
    return [name for name in tree.required if name not in tree.passed]


def _used_up(tree: Tree, check: Check, now: datetime) -> list[Limit]:
    return used_up(tree.limits, usage_of(tree, now).all_counted, check.underway)


def _used(tree: Tree, name: Limit, now: datetime) -> str:
    usage, limit = usage_of(tree, now), getattr(tree.limits, name)
    if name == "cost":
        at_most = tree.at_most(now)
        spent = f"at least {dollars(usage.at_least)}" if at_most is None else dollars(usage.at_least, at_most)
        return f"{spent} of {dollars(limit)}"
    return f"{usage.time // MINUTE if name == 'minutes' else getattr(usage, name):,} of {limit:,} {name}"


def _lacks_money(hit: Hit) -> bool:
    return hit.rule_id == NO_ROOM or any(map(_is_about_the_cost_limit, hit.values or ()))


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "!", "?")) else ".")
