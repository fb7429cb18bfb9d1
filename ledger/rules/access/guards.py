"""Which action a command amounts to, and what a token's role makes of it."""

from datetime import datetime
from decimal import Decimal

from ledger.common.errors import Forbidden
from ledger.rules.access.first_use import KINDS
from ledger.rules.access.holds import require_short_hold
from ledger.rules.access.roles import is_own, require
from ledger.rules.access.tokens import Token
from ledger.rules.budget import commands as c
from ledger.rules.budget.calls import FREE
from ledger.rules.budget.events import Owner
from ledger.rules.budget.limits import Limits, is_higher
from ledger.rules.budget.state import Tree

DEFAULT_MAX_COST = Decimal(250)  # the service's budget_max.cost, where its settings give none


def as_given_by(token: Token, command: c.Command) -> c.Command:
    """With what the token fixes in place of what was asked for."""
    fixed: dict[str, object] = {}
    if token.role == "agent" and isinstance(command, c.Check):
        fixed = {"stage": token.stage or "work"}
    elif token.is_confined and isinstance(command, c.Spend):
        fixed = {"at": None}  # a spend dated in another period would pass today's caps
    elif token.has_own_trees and isinstance(command, c.Start) and command.parent is None:
        fixed = {"label": command.label | token.labels, "repo": token.repo or command.repo}
    elif token.has_own_trees and isinstance(command, c.Start):  # policies read a child's labels
        fixed = {"label": {name: token.labels.get(name, value) for name, value in command.label.items()}}
    return command.model_copy(update=fixed) if fixed else command


def owner_for(token: Token, start: c.Start, labels: dict[str, str]) -> Owner:
    """Caps go by what a token fixes or may choose, so it can neither dodge one nor spend from another team's."""
    if token.has_own_trees:
        fixed = labels | token.labels
        chosen = {name: _choice(token, start, name) for name in token.may_label if name not in fixed}
        is_member = token.role == "member"
        kind = KINDS.get(start.key) if is_member else None
        return Owner(token.user, token.repo, fixed | chosen, True, is_member, tuple(chosen), kind)
    return Owner(token.user, start.repo, labels | start.label, is_token=True)


def member_of(token: Token | None) -> Owner | None:
    """Whose a member's runs are, as far as the token says."""
    return Owner(token.user, token.repo, token.labels, True, True) if token and token.role == "member" else None


def _choice(token: Token, start: c.Start, name: str) -> str:
    if name not in start.label:
        raise Forbidden(f"each run of the token {token.name!r} must have the label {name}=VALUE")
    return start.label[name]


def authorise(token: Token, command: c.Command, tree: Tree | None, now: datetime) -> None:
    """`tree` is that of the run, or of a new child's parent."""
    own = is_own(token, command.run, tree)
    if token.has_own_trees and isinstance(command, c.Start) and not (own or command.parent):
        raise Forbidden(f"run {command.run!r} already exists, and is not this token's; choose another name")
    if token.role == "agent" and isinstance(command, c.Check) and command.is_relayed:
        raise Forbidden("an agent's token may not check as the gateway; use it as the API key at the service's gateway")
    if token.role == "agent" and isinstance(command, c.Spend) and command.provider == FREE:
        raise Forbidden("an agent's token may not say that a call was free; send it through the service's gateway")
    resolves = tree and not token.is_confined and _prices_an_expired_hold(command, tree, now)
    for action in ["resolve"] if resolves else _actions(command):
        require(token, action, own)
    require_short_hold(token, command)
    if tree and token.is_confined:
        _require_own_hold(token, command, tree)
        if isinstance(command, c.Spend) and command.resolves:
            _require_own_flag(token, command.resolves, tree)


def require_within(token: Token, start: c.Start, most: Limits) -> None:
    for name, asked in start.limit_values().items() if token.has_own_trees else ():
        if is_higher(asked or None, bound := most.named()[name]):
            raise Forbidden(f"a {token.role} may start a run with {name} up to {bound}; an approver can raise it later")


def _actions(command: c.Command) -> list[str]:
    if isinstance(command, c.Start) and command.parent:
        adds = command.repo or command.spec or command.label or command.policy or command.plan or command.limit_values()
        return ["start" if adds else "start_child"]
    if isinstance(command, c.Spend) and command.resolves is not None:
        resolve = "resolve_by_total" if command.total_of else "resolve"
        return [resolve, "spend"] if command.hold else [resolve]
    return [command.op]


def _prices_an_expired_hold(command: c.Command, tree: Tree, now: datetime) -> bool:
    """That is an unknown cost like any other."""
    if not isinstance(command, c.Spend) or command.cost is None or command.so_far:
        return False
    hold = tree.holds.get(command.hold or "")
    return hold is not None and hold.has_expired(tree.time_at(now))


def _require_own_hold(token: Token, command: c.Command, tree: Tree) -> None:
    hold_id = command.hold if isinstance(command, c.Spend | c.Release) else getattr(command, "renew", None)
    if hold := tree.holds.get(hold_id or ""):
        is_its_own = hold.writer == token.name
        if hold.is_relayed and (token.role == "agent" or not is_its_own):
            raise Forbidden(f"hold {hold_id} is the gateway's")
        if token.role == "agent" and not is_its_own:
            raise Forbidden(f"hold {hold_id} was made with another token")


def _require_own_flag(token: Token, seq: int, tree: Tree) -> None:
    if any(flag.seq == seq and flag.gateway_of not in (None, token.name) for flag in tree.unknown_spends):
        raise Forbidden(f"the unknown cost at seq {seq} is the gateway's; an approver can resolve it")
