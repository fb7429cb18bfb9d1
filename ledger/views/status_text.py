"""A status, for people."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from ledger.common.money import dollars
from ledger.common.text import bar, columns
from ledger.rules.budget.limits import LIMITS, Limit
from ledger.rules.budget.parts import part_name
from ledger.views.advice import RESULTS, repricing, resolution, state_and_outcome, state_text, steps_heading
from ledger.views.cap_text import asking_lines, cap_lines, extension_lines, tightest
from ledger.views.descriptions import ALWAYS_SHOWN, amount_text, counted, spent_text
from ledger.views.status import FlagView, PartView, QuotaView, Status

MOST_ROWS = 20


def status_lines(status: Status) -> Iterator[str]:
    situation = status.situation
    member = f" (in the tree of {status.tree})" if status.run != status.tree else ""
    yield f"{status.run}{member}: {state_and_outcome(status.state, status.outcome)}"
    if situation.words:
        yield situation.words
    yield ""
    touched = touched_limits(status)
    yield from columns((_limit_row(status, name) for name in touched), right={2}, indent="  ")
    if status.caps:
        yield from ("", "Caps", *cap_lines(status.caps, status.at, "  "))
    yield from _section("Quota", _quota_rows(status.quota))
    yield from _section("Parts", _part_rows(status.parts))
    changes = [each for each in status.changes if each.limit in touched]
    yield from _section(
        "Changes", [(c.limit, f"{amount_text(c.from_)} → {amount_text(c.to)}", c.reason) for c in changes]
    )
    yield from _section(
        "Holds",
        [(h.hold, dollars(h.amount), f"until {h.expires.astimezone():%Y-%m-%d %H:%M:%S}") for h in status.holds],
    )
    results = status.required | dict.fromkeys(status.pending)
    yield from _section("Mandatory checks", [(name, RESULTS[result]) for name, result in results.items()])
    yield from _section("Approved rules", [(rule,) for rule in status.approved])
    yield from _section("Unknown costs", [(flag.run, _flag_text(flag)) for flag in status.cost.unknown])
    repricings = dict.fromkeys(repricing(flag.unpriced) for flag in status.cost.unknown if flag.unpriced)
    wanted = [flag for flag in status.cost.unknown if flag.margin is None or status.cost.reserved]
    commands = dict.fromkeys(resolution(flag.run, flag.seq, flag.hold).command for flag in wanted)
    if not status.member:  # these are an approver's
        yield from _section("Once the settings have the price", [(command,) for command in repricings])
        yield from _section("To state a missing amount, put it in place of USD", [(command,) for command in commands])
    yield from _section(steps_heading(situation.needs_approver), [(step,) for step in situation.steps])
    if not any(step.startswith("runtab cap ") for step in situation.steps):
        yield from asking_lines(status.caps, status.member) if status.member else extension_lines(status.caps)


def touched_limits(status: Status) -> list[Limit]:
    """Those that are in use, or that are not what the settings and plans alone would give."""

    def is_touched(name: Limit) -> bool:
        if (limit := status.limits[name]) is None:
            return name == "cost" or any(change.limit == name for change in status.changes)
        given = sum(part.limits[name] or 0 for part in status.parts)
        return name in ALWAYS_SHOWN or bool(status.used[name]) or limit != given

    return [name for name in LIMITS if is_touched(name)]


def one_line(status: Status) -> str:
    limits = status.limits
    facts = [
        spent_text(status.cost.at_least, status.cost.at_most, limits.cost),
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


def _quota_rows(quota: QuotaView) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = []
    for name, window, limit in ("five hours", quota.five_hour, None), ("week", quota.week, quota.limit):
        seen = f"{window.used}% used, resets {window.resets.astimezone():%Y-%m-%d %H:%M}" if window else "not seen"
        if window or limit:
            rows.append((name, seen + (f"; the run stops at {limit}%" if limit else "")))
    return rows


def _flag_text(flag: FlagView) -> str:
    return flag.reason if flag.margin is None else f"{flag.reason} (up to {dollars(flag.margin, exact=True)} more)"


def _part_rows(parts: Sequence[PartView]) -> list[Sequence[str]]:
    """A run that has never had a plan has one part, of which there is nothing to say."""
    rows: list[Sequence[str]] = []
    for part in parts:
        plan = "no plan yet"
        if part.tasks is not None:
            criteria = counted(part.criteria or 0, "criterion", "criteria")
            plan = f"{part.done} of {counted(part.tasks, 'task')} done, {criteria}"
        if part.tasks is not None or part.notes or len(parts) > 1:
            rows.append((part_name(part.repo, part.spec), ". ".join([plan, *part.notes])))
    return rows


def _section(title: str, rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if rows:
        yield from ("", title if len(rows) <= MOST_ROWS else f"{title} (the last {MOST_ROWS} of {len(rows):,})")
        yield from columns(rows[-MOST_ROWS:], indent="  ")
