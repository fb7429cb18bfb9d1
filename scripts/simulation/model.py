"""A second opinion on the budget rules, written from their description. It imports nothing of runtab's.

Amounts are fractions, time is in seconds, and an uncapped limit is infinite.
"""

from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction
from math import ceil, inf
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from scripts.simulation.caps_model import Allowance, Caps

Amounts = dict[str, Any]
FLOORS: Amounts = {"cost": 15, "minutes": 180, "invocations": 60, "reruns": 6, "steps": inf, "tokens": inf}
LEAST_GRACE = {"cost": 3, "minutes": 30, "invocations": 10}
HOLD_SECONDS = 900


class Refusal(Exception):
    pass


def require(condition: object) -> None:
    if not condition:
        raise Refusal


class Call(NamedTuple):
    id: str
    at: int
    tokens: int  # at a dollar a million


class Hold(NamedTuple):
    amount: Fraction
    made: int
    until: int
    is_bounded: bool
    is_the_gateways: bool


class Unknown(NamedTuple):
    at: int
    floor: Fraction = Fraction()
    margin: Fraction | float = inf
    reserved: Fraction = Fraction()


class Spent(NamedTuple):
    at: int
    amount: Fraction
    tokens: int = 0  # while its cost goes by `Caps.price`


@dataclass(eq=False)
class Part:
    repo: str | None = None
    spec: str | None = None
    tasks: int | None = None
    done: int = 0
    limits: Amounts = field(default_factory=FLOORS.copy)


class Model:
    """One run tree. A command is a method that takes the options of the real one, and the `seq` that it got."""

    def __init__(self, caps: "Caps", now: int, user: str, run: str, require: list[str], **options: Any) -> None:
        self.caps, self.user, self.repo, self.labels = caps, user, options.pop("repo"), options.pop("label")
        self.root, self.state, self.now, self.running, self.seconds = run, "open", now, True, 0
        self.pinned = {name: Fraction(value) or inf for name, value in options.items()}
        self.limits, self.ceilings = FLOORS | self.pinned, None
        self.parts = [Part(self.repo)]
        self.part_of, self.owners, self.excused = {run: self.parts[0]}, {run}, set()
        self.labels_of = {run: self.labels}
        self.spent: Amounts = dict.fromkeys(FLOORS, 0)
        self.unattested, self.required = set(require), set(require)
        self.holds: dict[str, Hold] = {}
        self.released: set[str] = set()
        self.unknown: dict[int, Unknown] = {}  # by seq
        self.spends: dict[int, Spent] = {}  # by seq
        self.calls: list[Call] = []  # the transcript's file
        self.is_cut, self.is_attached, self.calls_read, self.seen, self.paid = False, False, 0, 0, 0
        self.gap_at: int | None = None  # a gap is dated by the last call of its session
        self.charges: list[tuple[int, Fraction]] = []  # what caps count, and when it was spent
        self.balances_seen: list[Allowance] = []
        self.progress_seq, self.seen_at_progress, self.uncached = 0, 0, 0  # no call here reads the cache
        self.is_capped = False
        caps.admit(self)

    def apply(self, now: int, got: int | None, /, op: str, **options: Any) -> Any:
        require(self.state != "closed" or op in ("spend", "read", "release", "check", "correct", "reprice"))
        before = self.now, self.seconds
        self.seconds += max(0, now - self.now) * self.running
        self.now, self.seq = max(now, self.now), got
        try:
            return getattr(self, f"_{op}")(**options)
        except Refusal:
            self.now, self.seconds = before
            raise

    @property
    def used(self) -> Amounts:
        return self.spent | {"minutes": Fraction(self.seconds, 60)}

    @property
    def at_least(self) -> Fraction:
        floors = sum(unknown.floor for unknown in self.unknown.values())
        return Fraction(self.seen - self.paid, 10**6) + self.spent["cost"] + floors

    @property
    def since_progress(self) -> Fraction:
        spends = sum(spent.amount for seq, spent in self.spends.items() if seq > self.progress_seq)
        return spends + Fraction(self.seen - self.seen_at_progress, 10**6)

    @property
    def held(self) -> Fraction:
        return self.held_at(self.now)

    @property
    def known(self) -> bool:
        return not self.unknowns(self.now)

    @property
    def at_most(self) -> Fraction | float:
        return self.at_least + sum(unknown.margin for unknown in self.unknowns(self.now))

    @property
    def reserved(self) -> Fraction:
        return sum((unknown.reserved for unknown in self.unknowns(self.now)), Fraction())

    def held_at(self, now: int) -> Fraction:
        return sum((hold.amount for hold in self.holds.values() if now < hold.until), Fraction())

    def unknowns(self, now: int) -> list[Unknown]:
        expired = [
            Unknown(
                made if is_the_gateways else until, Fraction(), amount if is_bounded else inf, amount * is_the_gateways
            )
            for amount, made, until, is_bounded, is_the_gateways in self.holds.values()
            if until <= now
        ]
        return [*self.unknown.values(), *expired, *([Unknown(self.gap_at)] if self.gap_at else [])]

    def _find(self, run: str, repo: str | None, spec: str | None) -> Part:
        if not repo and not spec:
            return self.part_of[run]
        repo = repo or self.part_of[run].repo
        found = [part for part in self.parts if part.repo == repo]
        if spec:
            blank = [part for part in found if part.spec is None and part.tasks is None]
            found = ([part for part in found if part.spec == spec] or blank)[:1]
        require(len(found) <= 1)
        return found[0] if found else Part(repo)

    def _claim(self, run: str, repo: str | None, spec: str | None) -> Part:
        part = self._find(run, repo, spec)
        part.spec = spec or part.spec
        self.parts += [part] * (part not in self.parts)
        return part

    def _follow_the_parts(self) -> None:
        for name in FLOORS.keys() - self.pinned.keys():
            self.limits[name] = max(self.limits[name], sum(part.limits[name] for part in self.parts))

    def _start(self, run: str, parent: str, repo: str | None, spec: str | None, label: dict[str, str]) -> None:
        require(run not in self.part_of)
        self.part_of[run] = self._claim(parent, repo, spec)
        self.labels_of[run] = self.labels_of[parent] | label
        self.owners |= {run} if repo or spec else set()
        self._follow_the_parts()

    def _ship(self, run: str, repo: list[str]) -> None:
        self.parts += [Part(name) for name in repo if all(part.repo != name for part in self.parts)]
        self.excused |= {self.part_of[run]} if run in self.owners else set()
        self._follow_the_parts()

    def _plan(self, run: str, tasks: int, criteria: int, repo: str | None, spec: str | None) -> None:
        part = self._claim(run, repo, spec)
        part.tasks, part.done = tasks, min(part.done, tasks)
        earned = {
            "cost": 10 + Fraction(3 * tasks + criteria, 2),
            "minutes": 60 + 15 * tasks + 5 * criteria,
            "invocations": 20 + 5 * tasks + criteria,
        }
        part.limits |= {name: max(part.limits[name], amount) for name, amount in earned.items()}
        self._follow_the_parts()

    def _progress(self, run: str, done: int, repo: str | None, spec: str | None) -> None:
        part = self._find(run, repo, spec)
        require(part.tasks is not None and done <= part.tasks)
        if done > part.done:
            self.progress_seq, self.seen_at_progress = self.seq, self.seen
        part.done = done

    def _spend(self, run: str, hold: str | None = None, resolves: int | None = None, **amounts: Any) -> None:
        require(hold is None or hold in self.holds or hold in self.released)
        require(resolves is None or resolves in self.unknown)
        held = self.holds.pop(hold, None)
        self.released.discard(hold)
        at = held.made if held and held.is_the_gateways else self.now
        at = min(self.now, int(datetime.fromisoformat(amounts.pop("at")).timestamp())) if "at" in amounts else at
        if resolves is not None:
            at, floor, *_ = self.unknown.pop(resolves)
            self.spent["cost"] += floor
        floor = Fraction(amounts.pop("at_least", 0))
        if amounts.pop("unknown_cost", False):
            most = Fraction(amounts.pop("at_most")) if "at_most" in amounts else inf
            if most == inf and held and held.is_bounded and held.amount >= floor:
                most = held.amount
            keeps = held and held.is_the_gateways and held.amount > floor
            reserved = (held.amount if most == inf else most) - floor if keeps else Fraction()
            self.unknown[self.seq] = Unknown(at, floor, most - floor, reserved)
        if priced := amounts.pop("model", None) and amounts.pop("input_tokens"):
            amounts |= {"cost": priced * self.caps.price, "tokens": priced}
            self.uncached += priced >= 2048 and resolves is None
        self.spends[self.seq] = Spent(at, floor + Fraction(amounts.get("cost", 0)), priced or 0)
        self.caps.charge(self, at, self.spends[self.seq].amount)
        for name, amount in amounts.items():
            self.spent[name] += Fraction(amount)

    def _correct(self, run: str, seq: int, cost: str, reason: str) -> None:
        require(seq in self.spends and (seq in self.unknown or Fraction(cost) != self.spends[seq].amount))
        if unknown := self.unknown.pop(seq, None):
            self.spent["cost"] += unknown.floor
        self._restate(seq, Fraction(cost), 0)

    @property
    def mispriced(self) -> list[int]:
        return [seq for seq, (_, cost, tokens) in self.spends.items() if tokens and cost != tokens * self.caps.price]

    def _reprice(self) -> None:
        for seq in self.mispriced:
            self._restate(seq, self.spends[seq].tokens * self.caps.price, self.spends[seq].tokens)

    def _restate(self, seq: int, cost: Fraction, tokens: int) -> None:
        at, was, _ = self.spends[seq]
        self.spends[seq] = Spent(at, cost, tokens)
        self.spent["cost"] += cost - was
        self.caps.charge(self, at, cost - was)

    def _read(self, run: str, transcript: str = "") -> None:
        for call in self.calls[self.calls_read :]:
            self.spent["tokens"] += call.tokens
            self.seen += call.tokens
            self.uncached += call.tokens >= 2048
            self.caps.charge(self, min(call.at, self.now), Fraction(call.tokens, 10**6), call.id)
        self.calls_read, self.is_attached = len(self.calls), True
        self.gap_at = max(call.at for call in self.calls) if self.is_cut else None
        if not self.is_cut:
            self.spent["cost"] += Fraction(self.seen - self.paid, 10**6)
            self.paid = self.seen

    def _release(self, run: str, hold: str) -> None:
        require(hold in self.holds or hold in self.released)
        self.holds.pop(hold, None)
        self.released.add(hold)

    def _raise(self, run: str, reason: str, **limits: Any) -> None:
        wanted = {name: Fraction(value) or inf for name, value in limits.items()}
        require(all(value > self.limits[name] for name, value in wanted.items()))
        self.limits |= wanted

    def _attest(self, run: str, name: str, result: str) -> None:
        self.unattested = self.unattested - {name} if result == "pass" else self.unattested | ({name} & self.required)

    def _pause(self, run: str) -> None:
        require(run == self.root)
        self._stop("paused")

    def _close(self, run: str) -> None:
        require(run == self.root)
        self._stop("closed")
        self.holds |= {
            k: h._replace(until=min(h.until, self.now)) for k, h in self.holds.items() if not h.is_the_gateways
        }

    def _stop(self, state: str) -> None:
        self.running = False
        if state != "paused" or self.state == "open":
            self.state = state

    def _check(self, run: str, stage: str, count: str | None, hold: bool, **asked: Any) -> tuple[str, list[str], bool]:
        """The decision, the rules that hit, and whether it was under the grace."""
        if self.is_attached:
            self._read(run)
        if self.state == "closed":
            return "BLOCK", ["RUN-001"], False
        estimate, underway = Fraction(asked["estimate_cost"] or 0), asked["underway"]
        self.balances_seen, self.is_capped, earlier_ceilings = self.caps.allowances(self), False, self.ceilings
        if self.caps.is_frozen(self):
            self._stop("paused")
            return "BLOCK", ["FRZ-001"], False
        needed = estimate + (self.at_least - self.spent["cost"] if hold and estimate else 0)
        grace = stage == "verify" and self._all_is_done() and self._has_grace(needed, underway)
        bounds = {name: max(limit, self.ceilings[name] if grace else 0) for name, limit in self.limits.items()}
        if self._used_up(self.used, bounds, underway):
            self._stop("escalated")
            return "BLOCK", ["AG-BUD-001"], grace
        if cap_rules := self._cap_rules(estimate):
            self.ceilings, self.is_capped = earlier_ceilings, True
            self.state, self.running = "paused", False
            return "BLOCK", cap_rules, grace and bool(earlier_ceilings)
        has_open_tasks = any(part.done < (part.tasks or 0) for part in self.parts)
        hits = {
            "AG-BUD-002": any(5 * self.used[name] >= 4 * bound for name, bound in bounds.items()),
            "AG-BUD-003": self._overruns(needed, bounds),
            "AG-BUD-005": self.at_least >= bounds["cost"],
            "AG-BUD-006": self.at_least >= bounds["cost"] and asked["runner"],
            "AG-BUD-007": has_open_tasks and 2 * self.since_progress >= bounds["cost"],
            "AG-BUD-008": self.uncached >= 10,
            "RUN-002": stage == "land" and self.unattested,
        }
        rules = [rule for rule, hit in hits.items() if hit]
        if set(rules) - {"AG-BUD-002", "AG-BUD-005", "AG-BUD-007", "AG-BUD-008"}:
            self._stop("paused")
            return "BLOCK", rules, grace
        self.state, self.running = "open", True
        if count:
            self.spent[f"{count}s"] += 1
        if hold:
            self.holds[f"h{self.seq}"] = Hold(
                estimate, self.now, self.now + HOLD_SECONDS, asked["bounded"], asked["runner"] == "gateway"
            )
        return "ALLOW", rules, grace

    def _cap_rules(self, estimate: Fraction) -> list[str]:
        return sorted(
            {
                "CAP-001" if cap.at_least >= cap.amount else "CAP-002"
                for cap in self.balances_seen
                if cap.at_least >= cap.amount or estimate > max(0, cap.amount - cap.at_least - cap.held - cap.reserved)
            }
        )

    def _all_is_done(self) -> bool:
        planned = [part for part in self.parts if part.tasks is not None]
        unplanned = {part for part in self.parts if part.tasks is None}
        return bool(planned) and all(part.done == part.tasks for part in planned) and unplanned <= self.excused

    def _has_grace(self, estimate: Fraction, underway: bool) -> bool:
        ceilings = {
            name: limit + max(Fraction(1, 5) * limit, LEAST_GRACE.get(name, 0)) for name, limit in self.limits.items()
        }
        ceilings |= {name: ceil(value) for name, value in ceilings.items() if name != "cost" and value != inf}
        out = self._used_up(self.used | {"cost": self.at_least}, self.limits, underway)
        if not self.ceilings and (out or self._overruns(estimate, self.limits) > self._overruns(estimate, ceilings)):
            self.ceilings = ceilings
        return bool(self.ceilings)

    def _overruns(self, estimate: Fraction, bounds: Amounts) -> bool:
        return estimate > max(0, bounds["cost"] - self.spent["cost"] - self.held - self.reserved)

    def _used_up(self, used: Amounts, bounds: Amounts, underway: bool) -> bool:
        admitted = ("invocations", "reruns") if underway else ()
        return any(used[name] > bound if name in admitted else used[name] >= bound for name, bound in bounds.items())
