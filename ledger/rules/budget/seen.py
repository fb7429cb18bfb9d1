"""A decision acts only on the state that its sender saw. Work goes on meanwhile, so only other decisions outdate it."""

from ledger.common.errors import Outdated
from ledger.common.money import dollars
from ledger.rules.budget import events as e
from ledger.rules.budget.commands import Ruling
from ledger.rules.budget.state import Tree

RULINGS = frozenset({e.RaiseRequested, e.RuleApproved, e.CostCorrected, e.PolicyApplied, e.RunClosed})


def require_as_seen(tree: Tree, ruling: Ruling) -> None:
    if ruling.seen is not None and (first := tree.ruled) and first.seq > ruling.seen:
        raise Outdated(f"nothing was changed, because {first.writer} was first and {first.what}")


def what_was_ruled(event: e.Event) -> str:
    match event:
        case e.RaiseRequested(command=ask):
            quota = {} if ask.quota is None else {"quota": ask.quota}
            return "raised " + ", ".join(
                f"{name} to {'uncapped' if not new else f'{new:,}' if isinstance(new, int) else dollars(new)}"
                for name, new in [*ask.limit_values().items(), *quota.items()]
            )
        case e.RuleApproved():
            return f"approved {event.command.rule}"
        case e.CostCorrected():
            return "corrected a cost"
        case e.PolicyApplied():
            return "changed the policy"
    return "closed the run"
