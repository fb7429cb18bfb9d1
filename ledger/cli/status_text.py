"""A status, for people."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from ledger.cli.bars import bar
from ledger.cli.cap_text import cap_lines, extension_lines, tightest
from ledger.common.money import dollars
from ledger.common.text import columns
from ledger.rules.budget.limits import LIMITS, Limit
from ledger.rules.budget.parts import part_name
from ledger.views.advice import RESULTS, state_and_outcome, state_text
from ledger.views.descriptions import amount_text, counted
from ledger.views.status import FlagView, PartView, Status

MOST_ROWS = 20


def status_lines(status: Status) -> Iterator[str]:
    situation = status.situation
    member = f" (in the tree of {status.tree})" if status.run != status.tree else ""
    yield f"{status.run}{member}: {state_and_outcome(status.state, status.outcome)}, at seq {status.seq}"
    if situation.words:
        yield situation.words
    yield ""
    yield from columns((_limit_row(status, name) for name in LIMITS), right={2}, indent="  ")
    if status.caps:
        yield from ("", "Caps", *cap_lines(status.caps, status.at, "  "))
    yield from _section("Parts", [_part_row(part) for part in status.parts])
    yield from _section(
        "Changes",
        [(f"seq {c.seq}", c.limit, f"{amount_text(c.from_)} → {amount_text(c.to)}", c.reason) for c in status.changes],
    )
    yield from _section(
        "Holds",
        [(h.hold, dollars(h.amount), f"until {h.expires.astimezone():%Y-%m-%d %H:%M:%S}") for h in status.holds],
    )
    results = status.required | dict.fromkeys(status.pending)
    yield from _section("Mandatory checks", [(name, RESULTS[result]) for name, result in results.items()])
    yield from _section("Approved rules", [(rule,) for rule in status.approved])
    yield from _section(
        "Unknown costs", [(f"seq {flag.seq}", flag.run, _flag_text(flag)) for flag in status.cost.unknown]
    )
    if any(not flag.hold and (flag.margin is None or status.cost.reserved) for flag in status.cost.unknown):
        yield "  State a missing amount with: runtab spend RUN --cost USD --resolves SEQ"
    yield from _section("To go on", [(step,) for step in situation.steps])
    if not any(step.startswith("runtab cap extend ") for step in situation.steps):
        yield from extension_lines(status.caps)


def one_line(status: Status) -> str:
    limits = status.limits
    cost = dollars(status.cost.at_least, status.cost.at_most)
    facts = [
        f"{cost} of {amount_text(limits.cost)}" if limits.cost else cost,
        f"{int(status.used.minutes)}{f'/{limits.minutes}' if limits.minutes else ''} min",
        *(["grace"] if status.grace else []),
        *([state_text(status.state, status.outcome)] if status.state != "open" else []),
        *tightest(status.caps),
    ]
    return "runtab " + " · ".join(facts)


def _limit_row(status: Status, name: Limit) -> Sequence[str]:
    limit, used = status.limits[name], status.cost.at_least if name == "cost" else status.used[name]
    count = f"{used:,.1f}" if name == "minutes" else f"{used:,}"
    text = dollars(used, status.cost.at_most) if name == "cost" else count
    if limit is None:
        return name, "", "", f"{text}, uncapped"
    known = name != "cost" or status.cost.at_most is not None
    notes = [f"{text} of {amount_text(limit)}"]
    if name == "cost" and status.cost.held:
        notes.append(f"{dollars(status.cost.held)} held")
    if name == "cost" and status.cost.reserved:
        notes.append(f"{dollars(status.cost.reserved)} reserved")
    if status.grace and status.grace.ceilings[name] > limit:
        notes.append(f"grace to {amount_text(status.grace.ceilings[name])}")
    return name, *bar(Decimal(used) / limit, known), ", ".join(notes)


def _flag_text(flag: FlagView) -> str:
    return flag.reason if flag.margin is None else f"{flag.reason} (up to {dollars(flag.margin, exact=True)} more)"


def _part_row(part: PartView) -> Sequence[str]:
    plan = "no plan yet"
    if part.tasks is not None:
        criteria = counted(part.criteria or 0, "criterion", "criteria")
        plan = f"{part.done} of {counted(part.tasks, 'task')} done, {criteria}"
    return part_name(part.repo, part.spec), ". ".join([plan, *part.notes])


def _section(title: str, rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if rows:
        yield from ("", title if len(rows) <= MOST_ROWS else f"{title} (the last {MOST_ROWS} of {len(rows):,})")
        yield from columns(rows[-MOST_ROWS:], indent="  ")
