"""The tables that more than one report has."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from ledger.rules.budget.balances import nearly_used
from ledger.rules.budget.state import Flag, Tree
from ledger.views.advice import ask_step, explained, extension, repricing, resolution
from ledger.views.cap_text import is_own
from ledger.views.caps import CapView
from ledger.views.tables import Cell, Commands, Labels, Table
from ledger.views.totals import Total, Unknown, share
from projections.queries.caps import spent_under
from projections.queries.scope import Scope
from projections.queries.spending import NONE, Slice, costs_by


def cost_table(pieces: list[Slice], by: Sequence[str], scope: Scope, unreadable: Collection[str] = ()) -> Table:
    rows: list[list[Cell]] = [
        [*(name or NONE for name in key), *spent] for key, spent in costs_by(pieces, by, scope, unreadable).items()
    ]
    title = f"Cost by {' and '.join(by).replace(':', ' ')}"
    return Table(f"by_{'_'.join(by)}", title, (*by, "cost", "tokens"), rows, "Nothing was spent.")


def unknown_costs(trees: list[Tree], now: datetime) -> Table:
    flags = [flag for tree in trees for flag in tree.flags(now) if flag.margin is None]
    rows = [(flag.run, flag.seq, explained(flag), _to_resolve(flag)) for flag in flags]
    columns = "run", "seq", "reason", "to_resolve"
    return Table("unknown_costs", "Unknown costs", columns, rows, json_only=["seq"], people_only=["to_resolve"])


def bounded_costs(trees: Iterable[Tree], now: datetime) -> Table:
    """What makes a total a range. They need no person, unless the money that they reserve is wanted."""
    flags = [flag for tree in trees for flag in tree.flags(now) if flag.margin is not None]
    flags.sort(key=lambda flag: -(flag.margin or 0))
    rows: list[list[Cell]] = []
    for flag in flags:
        reserved: list[Cell] = [flag.reserved, _to_resolve(flag)] if flag.reserved else [None, None]
        rows.append([flag.run, flag.seq, explained(flag), _up_to(flag), *reserved])
    title, columns = "Costs known within a range", ("run", "seq", "reason", "may_add", "reserved", "to_resolve")
    return Table("bounded_costs", title, columns, rows, most_shown=10, json_only=["seq"], people_only=["to_resolve"])


def _to_resolve(flag: Flag) -> Commands:
    return Commands([repricing(flag.unpriced) if flag.unpriced else resolution(flag.run, flag.seq, flag.hold).command])


def _up_to(flag: Flag) -> Total:
    return Total(unknowns=frozenset([Unknown(flag.run, flag.seq, flag.margin)]))


def caps_table(caps: Sequence[CapView], member: str | None) -> Table:
    rows: list[list[Cell]] = []
    for cap in caps:
        cost = spent_under(cap)
        figures: list[Cell] = [cost, cap.amount, share(cost, cap.amount), cap.held or None, cap.reserved or None]
        step = ask_step(cap.balance).command if is_own(cap, member) else None if member else extension(cap.balance)
        extend = Commands([step]) if step and nearly_used(cap.balance) else None
        rows.append([cap.name, cap.value, cap.per, *figures, cap.resets, extend])
    columns = "cap", "value", "per", "cost", "amount", "used", "held", "reserved", "resets", "to_extend"
    return Table("caps", "Caps now", columns, rows)


def unreadable_caps(why: str | None) -> Table:
    return Table("caps_unreadable", "The caps cannot be read", ("why",), [[why]] if why else [])


def labels_of(tree: Tree) -> Labels:
    return Labels(tree.runs[tree.name].labels)
