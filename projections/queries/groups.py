"""The ledger's spending by day, model, user and the like, or by several of them."""

from collections.abc import Collection, Iterable, Sequence
from datetime import tzinfo

from ledger.common.calendar import PERIODS, period_name
from ledger.common.errors import InvalidInput, did_you_mean
from ledger.views.totals import UNREAD, Total, Unknown
from projections.breakdown import Key, Place, Reach, breakdown
from projections.queries.scope import Scope
from projections.queries.spending import Slice, grouped, total

GROUPINGS = (*PERIODS, "run", "user", "project", "repo", "spec", "unit", "model")
LABEL = "label:"
NONE = "(none)"


def groupings(given: Iterable[str]) -> list[str]:
    """Each of `given` is one name, or several with commas between them."""
    names = [name.strip() for text in given if text for name in text.split(",")]
    for name in names:
        if name not in GROUPINGS and not (name.startswith(LABEL) and name != LABEL):
            raise InvalidInput(f"--by is one of {', '.join(GROUPINGS)} or {LABEL}NAME{did_you_mean(name, GROUPINGS)}")
    return list(dict.fromkeys(names))


def costs_by(
    pieces: list[Slice], by: Sequence[str], scope: Scope, unreadable: Collection[str] = ()
) -> dict[Key, tuple[Total, int]]:
    """Each row's cost and tokens. What the `unreadable` trees spent could belong to any, except another tree's run."""
    groups = grouped(pieces, lambda piece: tuple(_group_of(piece, name, scope.zone) for name in by))
    unknowns: set[tuple[Place, Reach, Unknown]] = {
        (key, *each) for key, group in groups.items() for piece in group for each in piece.reaches
    }
    for tree in unreadable:
        groups.setdefault(tuple(tree if name == "run" else None for name in by), [])
        unknowns.add((tuple(tree if name == "run" else ... for name in by), Reach(), UNREAD))
    costs = breakdown({key: total(group) for key, group in groups.items()}, unknowns, by, scope.zone)
    return {key: (cost, sum(piece.tokens for piece in groups[key])) for key, cost in costs.items()}


def _group_of(piece: Slice, by: str, zone: tzinfo | None) -> str | None:
    member = piece.tree.runs[piece.run]
    if by in PERIODS:
        return period_name(piece.at, by, zone)
    if by == "user":
        return piece.tree.owner.user
    if by == "project" or by.startswith(LABEL):
        return member.labels.get(by.removeprefix(LABEL))
    name: str | None = getattr(piece.tree.parts[member.part] if by in ("repo", "spec") else piece, by)
    return name
