"""What a check is told of the freeze that covers its tree."""

from dataclasses import dataclass, field

from pydantic import AwareDatetime

from ledger.rules.policy.rules import FROZEN, Hit


@dataclass(frozen=True)
class Freeze:
    """`by` is the writer who gave it. It covers the trees that match all of `run`, `labels` and `user`."""

    at: AwareDatetime
    by: str
    reason: str
    run: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    user: str | None = None

    @property
    def scope(self) -> str:
        labels = [f"label {name}={value}" for name, value in sorted(self.labels.items())]
        filters = [self.run and f"run {self.run}", *labels, self.user and f"user {self.user}"]
        return " with ".join(filter(None, filters)) or "everything"

    @property
    def hit(self) -> Hit:
        return Hit(FROZEN, "BLOCK", f"{self.scope} is frozen by {self.by}: {self.reason}")


Freezes = tuple[Freeze, ...]
