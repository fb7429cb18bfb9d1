"""Which part a command means, and what a changed set of parts does to the tree's limits."""

from collections.abc import Iterable

from ledger.common.errors import Refused
from ledger.rules.budget.events import LimitRaised, Part
from ledger.rules.budget.limits import Limit, is_higher
from ledger.rules.budget.state import Tree

OUTSIZED = 10  # times a limit's floor


def find_part(tree: Tree, run: str, repo: str | None, spec: str | None) -> Part:
    """The part as it will be: one that exists, a placeholder that takes the spec's name, or a new one."""
    own = tree.parts[tree.runs[run].part]
    if repo is None and spec is None:
        return own
    repo = repo or own.repo
    of_repo = [part for part in tree.parts if part.repo == repo]
    if spec is not None:
        named = [part for part in of_repo if part.spec == spec]
        of_repo = named or [part._replace(spec=spec) for part in of_repo if part.spec is None and part.tasks is None]
    elif len(of_repo) > 1:
        raise Refused(f"repo {repo!r} has {len(of_repo)} parts; name one with --spec")
    return of_repo[0] if of_repo else Part(len(tree.parts), tree.settings.floors, repo, spec)


def with_part(parts: tuple[Part, ...], part: Part) -> tuple[Part, ...]:
    return (*parts[: part.number], part, *parts[part.number + 1 :])


def rises(tree: Tree, parts: Iterable[Part], reason: str) -> list[LimitRaised]:
    wanted = tree.settings.total(part.limits for part in parts).named()
    return [
        LimitRaised(limit=name, from_=old, to=wanted[name], reason=reason)
        for name, old in tree.limits.named().items()
        if old is not None and name not in tree.pinned and is_higher(wanted[name], old)
    ]


def held_back(tree: Tree) -> list[Limit]:
    """The limits that plans would have raised, if an option had not set them."""
    wanted, floors = tree.settings.total(part.limits for part in tree.parts).named(), tree.settings.floors.named()
    return [
        name
        for name, limit in tree.limits.named().items()
        if name in tree.pinned and limit is not None and wanted[name] != floors[name] and is_higher(wanted[name], limit)
    ]


def outsized(tree: Tree) -> list[Limit]:
    """The limits that a plan has lifted past ten times their floor. One that a person has set is theirs."""
    limits, most = tree.limits.named(), tree.settings.most.named()
    return [
        name
        for name, floor in tree.settings.floors.named().items()
        if floor is not None
        and name not in tree.pinned
        and any(
            all(is_higher(value, OUTSIZED * floor) for value in (part.limits.named()[name], limits[name], most[name]))
            for part in tree.parts
        )
    ]


def only_verification_is_left(tree: Tree) -> bool:
    shippers = {member.part for member in tree.runs.values() if member.shipped and member.owns_part}
    return any(part.tasks is not None for part in tree.parts) and all(
        part.number in shippers if part.tasks is None else part.done >= part.tasks for part in tree.parts
    )


def part_name(repo: str | None, spec: str | None) -> str:
    return ", ".join(f"{kind} {name}" for kind, name in (("repo", repo), ("spec", spec)) if name) or "the run"
