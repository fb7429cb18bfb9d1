"""The ledger's side of a command's inputs: settings, policy and prices. This is slow, so it comes before the lock."""

from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ledger.common.errors import InvalidInput
from ledger.engine.boundary import Files, Request
from ledger.engine.observations import already_attached, first_problem, readings
from ledger.rules.access.guards import DEFAULT_MAX_COST, owner_for, require_within
from ledger.rules.access.roles import may
from ledger.rules.access.tokens import Token
from ledger.rules.budget import commands as c
from ledger.rules.budget.calls import Price
from ledger.rules.budget.events import RecordedInputs, StartInputs, Unpriced
from ledger.rules.budget.following import has_changed
from ledger.rules.budget.quota import is_news
from ledger.rules.budget.state import Tree
from ledger.rules.policy.rules import Policy


class PreparedCommand(NamedTuple):
    command: c.Command
    inputs: RecordedInputs = None
    matched_at: int = 0  # the tree's seq when a reading was matched to it


def steps_for(request: Request, tree: Tree | None, project: Path, now: datetime) -> list[PreparedCommand]:
    """The command with its inputs, and before a check, each re-reading that changes anything."""
    # Each import waits until it is needed, because a hook process pays for every one.
    command, who, files, *_ = request
    if files.error:
        raise InvalidInput(files.error)
    if isinstance(command, c.Spend):
        if command.provider:
            _require_known(command.provider)
        return [PreparedCommand(command, _price(command, now, project) if command.needs_price else None)]
    if _lacks_its_file(command, files):
        raise InvalidInput(
            "the service opens no path that a client names; use the runtab command, which sends the file"
        )
    if files.transcripts and tree and isinstance(command, c.Check | c.Read):
        return reading_steps(request, tree, project)
    if isinstance(command, c.Read):
        raise InvalidInput(f"run {command.run!r} had not started when its transcript was sent; send it again")
    if isinstance(command, c.ApplyPolicy):
        return [PreparedCommand(command, _policy(command.policy, files.policy, project))]
    if isinstance(command, c.Start):
        start = PreparedCommand(
            command, None if command.parent else _start_inputs(command, files.policy, who.token, project)
        )
        follow = c.Plan(run=command.run, by=command.by, file=command.plan, follow=True)
        return [start, PreparedCommand(follow, files.plan)] if command.plan else [start]
    return [PreparedCommand(command, files.plan if isinstance(command, c.Plan | c.Progress) else None)]


def reading_steps(request: Request, tree: Tree, project: Path, *, keep_gaps: bool = False) -> list[PreparedCommand]:
    """A `read`, or a check after its readings. With `keep_gaps`, none clears a gap that it may be older than."""
    read = [PreparedCommand(*each, tree.seq) for each in readings(request, tree, project, keep_gaps=keep_gaps)]
    return [*read, PreparedCommand(request.command)] if isinstance(request.command, c.Check) else read


def plan_steps(request: Request, tree: Tree) -> list[PreparedCommand]:
    """What a check first records. An agent's check records nothing of the plan, which would let it raise its limits."""
    return [
        PreparedCommand(c.Plan(run=known.run, file=seen.source.path, follow=True), seen)
        for seen in {seen.source: seen for seen in request.files.plans}.values()
        if seen.source and may(request.who.token, "plan", own=True) and has_changed(tree, seen)
        for known in tree.plans.values()
        if known.seen.source == seen.source
    ]


def is_needed(request: Request, tree: Tree) -> bool:
    """Whether a command would do anything that is not done, in a tree that has its run."""
    command, files = request.command, request.files
    match command:
        case c.Pause():
            return tree.phase == "open" or (command.outcome == c.CLEARED and tree.stopped_by is not None)
        case c.Approve():
            return command.rule not in tree.approved
        case c.Quota():
            return is_news(tree.quota_readings, command.reading)
        case c.Spend():
            return command.hold in tree.holds
        case c.Plan() if files.plan:
            return has_changed(tree, files.plan)
        case c.Read() if files.transcripts:
            return not already_attached(tree, files.transcripts[0].reading)
    return True


def _lacks_its_file(command: c.Command, files: Files) -> bool:
    if isinstance(command, c.Start) and command.plan and files.plan is None:
        return True
    if isinstance(command, c.Start | c.ApplyPolicy):
        return bool(command.policy) and files.policy is None
    if isinstance(command, c.Plan | c.Progress):
        return bool(command.file) and files.plan is None
    return isinstance(command, c.Read) and not files.transcripts


def _start_inputs(start: c.Start, policy_text: str | None, token: Token | None, project: Path) -> StartInputs:
    from ledger.config.settings import PolicyFile, load_settings, project_policy_file, with_rules_added

    if token and token.has_own_trees and start.policy:
        policy = with_rules_added(project_policy_file(project), PolicyFile(start.policy, policy_text or ""))
    else:
        policy = _policy(start.policy, policy_text, project)
    settings = load_settings(project)
    budget = settings.budget_settings(DEFAULT_MAX_COST if token else None)
    if start.max_cost is not None:
        budget = budget.with_most_cost(start.max_cost, within_own=bool(token))
    if token:
        require_within(token, start, budget.most)
    owner = owner_for(token, start, settings.labels) if token else None
    if owner and owner.first_use:
        budget = budget.for_first_use()
    quota = settings.quota if start.quota is None else start.quota
    if token and token.has_own_trees and settings.quota:  # a runner may only tighten the service's
        quota = min(quota or 100, settings.quota)
    return StartInputs(settings=budget, policy=policy, labels=settings.labels, owner=owner, quota=quota or None)


def _policy(name: str | None, text: str | None, project: Path) -> Policy:
    from ledger.config.settings import PolicyFile, load_policy, project_policy_file

    return load_policy(PolicyFile(name, text or "") if name else project_policy_file(project))


def _require_known(provider: str) -> None:
    from ledger.providers.hosts import checked_provider

    try:
        checked_provider(provider)
    except ValueError as error:
        raise InvalidInput(f"provider: {error}") from None


def _price(spend: c.Spend, now: datetime, project: Path) -> Price | Unpriced | None:
    from ledger.pricing.prices import current_prices

    call = spend.as_observed(min(spend.at or now, now))
    try:
        prices = current_prices(project).on(spend.provider)
        price = prices.of(call)
        if price is None and call.details and (plain := prices.of(replace(call, details=None))):
            return Unpriced(
                cause=f"no price for {', '.join(call.details)} of {call.model}", at_least=plain.of(call.tokens)
            )
        if price and spend.deployment and not prices.has_entry(call.model):
            cause = f"the answer may name only a deployment; add prices: {{{call.model}: {{like: MODEL}}}}"
            return Unpriced(cause=cause, at_least=price.of(call.tokens))
        return price
    except InvalidInput as error:
        return Unpriced(cause=first_problem(error))
