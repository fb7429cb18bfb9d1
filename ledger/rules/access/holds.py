"""How long a token may hold money. A lease holds none, and may last as long as it likes."""

from datetime import datetime, timedelta

from ledger.common.errors import Forbidden
from ledger.rules.access.tokens import Role, Token, maker_of
from ledger.rules.budget import commands as c
from ledger.rules.budget.state import Tree

LONGEST_HOLD: dict[Role, int] = {"agent": 3600, "runner": 86_400, "member": 86_400}
_SECOND = timedelta(seconds=1)
_UNRENEWED = {"hold": None, "so_far": False}


def require_short_hold(token: Token, command: c.Command) -> None:
    longest = LONGEST_HOLD.get(token.role)
    if longest and isinstance(command, c.Check) and command.hold and command.hold_seconds > longest:
        raise Forbidden(
            f"the {token.role} token {token.name!r} may hold money for at most {longest:,} seconds; "
            "`spend --so-far` renews a hold"
        )


def ending_with(token: Token, command: c.Command, tree: Tree, now: datetime) -> c.Command:
    """The command, changed so that it holds no money past the token's expiry."""
    if token.expires is None:
        return command
    left = token.expires - now
    if isinstance(command, c.Check) and command.hold and command.hold_seconds > left // _SECOND:
        return command.model_copy(update={"hold_seconds": max(1, left // _SECOND)})
    hold = tree.holds.get(command.hold or "") if isinstance(command, c.Spend) and command.so_far else None
    if hold and hold.lasts > left and not (hold.is_lease or hold.is_relayed):
        return command.model_copy(update=_UNRENEWED)  # it is recorded, and leaves the hold as it was
    return command


def is_retry(token: Token | None, asked: c.Command, recorded: c.Command) -> bool:
    """Whether they are the same, but for what `ending_with` may have changed."""
    if token and isinstance(asked, c.Check) and isinstance(recorded, c.Check):
        asked = asked.model_copy(update={"hold_seconds": min(asked.hold_seconds, recorded.hold_seconds)})
    elif token and isinstance(asked, c.Spend) and isinstance(recorded, c.Spend) and asked.so_far > recorded.so_far:
        asked = asked.model_copy(update=_UNRENEWED)
    return asked.model_dump() == recorded.model_dump()


def ended_by_revoking(token: Token, tree: Tree, now: datetime) -> list[c.Spend]:
    """Its holds and its agents' become unknown costs. The gateway settles its own, as their calls end."""
    why = "the token that made the hold was revoked"
    return [
        c.Spend(run=hold.run, unit=hold.unit, hold=hold_id, unknown_cost=True, why=why)
        for hold_id, hold in tree.holds.at(tree.time_at(now)).live.items()
        if token.name in (hold.writer, maker_of(hold.writer)) and not (hold.is_lease or hold.is_relayed)
    ]
