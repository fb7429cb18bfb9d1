"""What each role may do, and in which trees. Whatever is not listed is denied."""

from collections.abc import Collection
from typing import Literal, Protocol

from ledger.common.errors import Forbidden
from ledger.rules.access.tokens import Role, Token
from ledger.rules.budget.events import Owner
from ledger.rules.budget.state import Tree

Reach = Literal["own", "all"]

ACTIONS = {
    "status": "see a run's status",
    "read_events": "read histories, reports and pages",
    "check": "ask whether a run may go on",
    "spend": "record a spend",
    "read": "record a transcript",
    "quota": "record a subscription's quota",
    "release": "free a hold",
    "start_child": "start a child that adds no part or label",
    "gateway": "call a model through the service's gateway",
    "start": "start a tree, or a child with a part or label",
    "ship": "add repos to a run",
    "plan": "record a plan",
    "progress": "record progress",
    "attest": "record a mandatory check",
    "pause": "pause a tree",
    "close": "close a tree",
    "resolve_by_total": "resolve an unknown cost with an agent's own total",
    "agent_tokens": "make and revoke agent tokens",
    "cap_ask": "ask for more of a personal allowance",
    "cap_list": "list the caps",
    "token_list": "list the tokens",
    "resolve": "resolve an unknown cost",
    "correct": "correct a cost",
    "reprice": "price recorded calls again",
    "raise": "raise a limit",
    "approve": "approve a rule",
    "policy_apply": "put a policy in force",
    "freeze": "freeze runs",
    "unfreeze": "lift a freeze",
    "cap_extend": "extend a cap",
    "cap_grant": "grant an ask",
    "cap_decline": "decline an ask",
    "cap_set": "set a cap",
    "cap_remove": "remove a cap",
    "import": "import a bundle",
    "tokens": "make, change and revoke any token",
}
_AGENT = "status read_events check spend read quota release start_child"
_RUNNER = f"{_AGENT} start ship plan progress attest pause close resolve_by_total agent_tokens"
_AUDITOR = "status read_events cap_list token_list"
_APPROVER = f"{_AUDITOR} release correct reprice raise approve policy_apply resolve resolve_by_total close cap_extend"

ROLES: dict[Role, dict[str, Reach]] = {
    "agent": dict.fromkeys([*_AGENT.split(), "gateway"], "own"),
    "runner": dict.fromkeys(_RUNNER.split(), "own"),
    "member": dict.fromkeys([*_RUNNER.split(), "gateway", "cap_ask"], "own"),
    "approver": dict.fromkeys([*_APPROVER.split(), "cap_grant", "cap_decline", "freeze", "unfreeze"], "all"),
    "auditor": dict.fromkeys(_AUDITOR.split(), "all"),
    "admin": {action: "all" for action in ACTIONS if action not in ("gateway", "cap_ask")},  # it has no allowance
}


class Owned(Protocol):
    """A tree, or its listing."""

    @property
    def owner(self) -> Owner: ...

    @property
    def runs(self) -> Collection[str]: ...


def owns(token: Token, tree: Owned) -> bool:
    if token.role == "agent":
        return token.run in tree.runs
    owner = tree.owner
    return owner.is_token and owner.user == token.user and owner.is_member == (token.role == "member")


def is_own(token: Token, run: str, tree: Tree | None) -> bool:
    """A runner may be told that a run is not there. An agent learns nothing of other names."""
    return owns(token, tree) if tree else token.role != "agent" or run == token.run


def may(token: Token | None, action: str, own: bool = False) -> bool:
    """With no token the caller has the store itself, and may do anything."""
    reach = ROLES[token.role].get(action) if token else "all"
    return reach == "all" or (reach == "own" and own)


def require(token: Token | None, action: str, own: bool = False) -> None:
    if token and not may(token, action, own):
        where = " outside its own runs" if may(token, action, own=True) else ""
        raise Forbidden(f"the {token.role} token {token.name!r} may not {ACTIONS.get(action, action)}{where}")
