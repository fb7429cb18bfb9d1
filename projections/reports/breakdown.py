"""Cost by day, model, user and the like, or by several of them."""

from collections.abc import Collection, Iterable, Sequence
from datetime import tzinfo

from ledger.common.calendar import PERIODS, period_name
from ledger.common.errors import InvalidInput, did_you_mean
from projections.doubts import Doubt
from projections.reports.costs import Scope, Slice, grouped, total
from projections.reports.document import Cell, Table, Total, Unknown, unknown_if

GROUPINGS = (*PERIODS, "run", "user", "project", "repo", "spec", "unit", "model")
LABEL = "label:"
Key = tuple[str | None, ...]


def groupings(given: Iterable[str]) -> list[str]:
    """Each of `given` is one name, or several with commas between them."""
    names = [name.strip() for text in given if text for name in text.split(",")]
    for name in names:
        if name not in GROUPINGS and not (name.startswith(LABEL) and name != LABEL):
            raise InvalidInput(f"--by is one of {', '.join(GROUPINGS)} or {LABEL}NAME{did_you_mean(name, GROUPINGS)}")
    return list(dict.fromkeys(names))


def breakdown(pieces: list[Slice], by: Sequence[str], scope: Scope, unreadable: Collection[str] = ()) -> Table:
    """What the `unreadable` trees spent could belong to any row, except that of another tree's run."""
    groups = grouped(pieces, lambda piece: tuple(_group_of(piece, name, scope.zone) for name in by))
    for tree in unreadable:
        groups.setdefault(tuple(tree if name == "run" else None for name in by), [])
    doubted = _doubted(groups, by, scope.zone)
    rows = []
    for key, group in groups.items():
        unread = key[by.index("run")] in unreadable if "run" in by else bool(unreadable)
        cost = total(group) + Total(unknowns=frozenset(doubted.get(key, ()))) + unknown_if(unread)
        rows.append(([name or "(none)" for name in key], cost, sum(piece.tokens for piece in group)))
    rows.sort(key=lambda row: (row[0][:-1], 0 if by[-1] in PERIODS else -row[1].at_least, row[0]))
    title = f"Cost by {' and '.join(by).replace(':', ' ')}"
    cells: list[list[Cell]] = [[*names, cost, tokens] for names, cost, tokens in rows]
    return Table(f"by_{'_'.join(by)}", title, (*by, "cost", "tokens"), cells, "Nothing was spent.")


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


def _doubted(groups: dict[Key, list[Slice]], by: Sequence[str], zone: tzinfo | None) -> dict[Key, set[Unknown]]:
    """A missing call could belong to any day of its session and any model of its maker, whoever else spent there."""

    def fixed(key: Key) -> Key:
        return tuple(value for name, value in zip(by, key, strict=True) if name != "model" and name not in PERIODS)

    def allows(doubt: Doubt, name: str, value: str | None) -> bool:
        if name == "model":
            return doubt.reaches_model(value)
        if name in PERIODS and doubt.span and value:
            return period_name(doubt.span[0], name, zone) <= value <= period_name(doubt.span[1], name, zone)
        return False

    alike: dict[Key, list[Key]] = {}
    for key in groups:
        alike.setdefault(fixed(key), []).append(key)
    doubted: dict[Key, set[Unknown]] = {}
    for key, group in groups.items():
        for doubt, unknown in {each for piece in group for each in piece.doubts}:
            for other in alike[fixed(key)] if doubt.families or doubt.span else ():
                pairs = zip(by, key, other, strict=True)
                if all(ours == theirs or allows(doubt, name, theirs) for name, ours, theirs in pairs):
                    doubted.setdefault(other, set()).add(unknown)
    return doubted
