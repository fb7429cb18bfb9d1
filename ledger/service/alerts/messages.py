"""Which events deserve a message, and what it says. Pure."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from textwrap import wrap
from typing import Literal, NamedTuple
from urllib.parse import urlencode

from msgspec.structs import replace

from ledger.common.money import dollars
from ledger.common.text import plain
from ledger.rules.budget import events as e
from ledger.rules.budget.balances import NEARLY, Balance, Balances, is_from_a_cap, nearly_used, stops
from ledger.rules.budget.check import usage_of, used_up
from ledger.rules.budget.commands import Correct
from ledger.rules.budget.freeze import Freeze, Freezes
from ledger.rules.budget.parts import only_verification_is_left
from ledger.rules.budget.state import Tree
from ledger.rules.caps.accounts import SHARED, Account, Accounts
from ledger.rules.caps.events import CapAsked, CapExtended, CapPosted, FreezeEvent, FreezeLifted, OpeningEvent
from ledger.rules.caps.freezes import freeze_like
from ledger.rules.policy.rules import CLOSED, deciding
from ledger.views.advice import is_members_affair, only_landing_waits, situation
from ledger.views.cap_text import used_up_at
from ledger.views.caps import cap_views
from ledger.views.descriptions import amount_text, describe, notice_text
from ledger.views.quota_text import quota_text
from ledger.views.who import who_text

LONGEST_TITLE, LONGEST_LINE, MOST_LISTED = 140, 250, 4
HALF = 50  # percent of a cap. Its pace is judged once, here, when a single call no longer decides it
# Apprise escapes the body for each service, but not every service's title.
_NO_MARKUP = str.maketrans("<>", "()")
_MENTION = re.compile(r"[@<](?=\S)")


class Alert(NamedTuple):
    """`page` is a path on the server."""

    level: Literal["info", "warning", "failure"]
    headline: str
    lines: list[str]
    page: str
    at: datetime

    @property
    def title(self) -> str:
        return _shortened(f"runtab: {self.headline}", LONGEST_TITLE).translate(_NO_MARKUP)

    def body(self, site: str, most: int) -> str:
        """The link is the last thing to be cut."""
        lines = [_shortened(line, LONGEST_LINE) for line in self.lines]
        text, link = "\n".join([*lines, f"At {self.at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"]), site.rstrip("/")
        link += self.page if len(link + self.page) < most else "/"
        room = most - len(link) - 1
        return f"{_cut(text, room)}\n{link}" if room > 0 else link

    def without_mentions(self) -> "Alert":
        """A space of no width breaks `@everyone`, `<@&role>`, `<!channel>` and their like, and reads the same."""
        headline, *lines = (_MENTION.sub("\\g<0>\u200b", plain(text)) for text in (self.headline, *self.lines))
        return self._replace(headline=headline, lines=lines)


def starts_a_wait(check: e.CheckDecided, earlier: Iterable[e.Event]) -> bool:
    """`earlier` goes back in time. A rule stops a tree once, until the tree goes on or a person makes room."""
    new = set() if check.freeze else _stopping_rules(check) - {CLOSED}  # a freeze has one alert for all its runs
    for event in earlier if new else ():
        if isinstance(event, e.RaiseRequested | e.CostCorrected):
            break
        if isinstance(event, e.CheckDecided):
            if event.decision == "ALLOW":
                break
            if not (new := new - _stopping_rules(event)):
                break
    return bool(new)


def stopping_caps(check: e.CheckDecided) -> Balances:
    """Those that stop the run, if nothing else does."""
    if not all(map(is_from_a_cap, deciding(check.hits))):
        return ()
    return tuple(balance for balance in check.inputs or () if stops(balance, check.command.known_estimate))


def may_yet_be_verified(check: e.CheckDecided, tree: Tree) -> bool:
    """Its runner may be about to verify it on the grace. A followed plan may have ticks that are not on record yet."""
    is_work = check.command.stage not in ("verify", "land") and check.decision == "BLOCK"
    return is_work and bool(tree.unattested) and (bool(tree.plans) or only_verification_is_left(tree))


def wait_alert(record: e.Record[e.Event], check: e.CheckDecided, tree: Tree) -> Alert | None:
    if is_members_affair(situation(tree, tree.at)):
        return None
    what = "waits for approval" if check.decision == "REQUIRE_APPROVAL" else "is blocked"
    if check.decision == "BLOCK" and check.command.stage == "land" and only_landing_waits(tree):
        what = "is finished, and waits to land"
    return Alert("warning", f"{tree.name} {what}", _standing(tree), _page_of(tree), record.when)


def notice_alert(record: e.Record[e.Event], check: e.CheckDecided, tree: Tree) -> Alert:
    """If the check was refused, this is the alert for that too."""
    what = {"ALLOW": "goes on", "BLOCK": "is blocked", "REQUIRE_APPROVAL": "waits for approval"}[check.decision]
    lines = _listed([f"Rule {hit.rule_id}: {notice_text(hit)}" for hit in check.notices])
    headline = f"{tree.name} {what}{', but' if check.decision == 'ALLOW' else ':'} {check.notices[0].message}"
    return Alert("warning", headline, [*lines, *_standing(tree)], _page_of(tree), record.when)


def price_alert(record: e.Record[e.Event], model: str, tree: Tree) -> Alert | None:
    """Only for the first call that a tree is refused for want of that price."""
    if tree.lacked_prices.get(model) != record.seq:
        return None
    lines = [
        f"The gateway refused a call, because there is no price for {model}.",
        "Where the gateway runs, add one under `prices:` in the settings, or fetch the list: `runtab prices update`.",
    ]
    return Alert("warning", f"{tree.name} needs a price for {model}", lines, _page_of(tree), record.when)


def raise_alert(
    record: e.Record[e.Event], asked: e.RaiseRequested, tree: Tree, balances: Balances, freeze: Freeze | None
) -> Alert:
    """Only a person's raise has this event, and `tree` has yet to get the new limits."""
    ask, old = asked.command, tree.limits.named()
    changes = [
        f"Raised {name} from {amount_text(old[name])} to {amount_text(new or None)}"
        for name, new in ask.limit_values().items()
    ]
    if ask.quota is not None:
        changes.append(f"Raised quota to {quota_text(ask.quota)}")
    who = who_text(record.writer, record.role, ask.by, record.inside_agent)
    raised = replace(tree, limits=tree.limits.replacing(ask.limit_values()))
    lines = [*changes, f"By {who}", f"Reason: {ask.reason}", *_standing(raised, balances, freeze)]
    return Alert("info", f"{record.writer} raised a limit of {tree.name}", lines, _page_of(tree), record.when)


def correction_alert(
    record: e.Record[e.Event], made: e.CostCorrected, tree: Tree, balances: Balances, freeze: Freeze | None
) -> Alert:
    """That of a repricing stands for all the trees that it goes on to."""
    ask, who = made.command, f"By {who_text(record.writer, record.role, made.command.by, record.inside_agent)}"
    what = f"{tree.name}: {describe(made)}"
    if isinstance(ask, Correct):
        headline, lines = (
            f"{record.writer} corrected a cost of {tree.name}",
            [what, who, *_standing(tree, balances, freeze)],
        )
        return Alert("info", headline, lines, _page_of(tree), record.when)
    lines = [what, who, "The page lists any other runs that it changed."]
    return Alert("info", f"{record.writer} repriced calls to {ask.model}", lines, "/raises", record.when)


def no_room_alert(record: e.Record[e.Event], balance: Balance, tree: Tree, runs: list[str]) -> Alert | None:
    """It stands for all the runs that the cap goes on to stop."""
    if is_members_affair(found := situation(tree, tree.at)):
        return None
    lines = [*_listed(wrap(found.words, LONGEST_LINE)), *_runs_lines(list(dict.fromkeys([tree.name, *runs])))]
    return Alert("warning", f"{balance.title} has no room for {tree.name}", lines, "/", record.when)


def extension_alert(record: e.Record[e.Event], extended: CapExtended, account: Account) -> Alert:
    ask, value = extended.command, extended.command.value or SHARED
    balance = account.balance(ask.name, value, record.at)
    who = who_text(record.writer, record.role, ask.by, record.inside_agent)
    lines = [_cap_line(account, balance, value, record.at), f"By {who}", f"Reason: {ask.reason}"]
    return Alert(
        "info", f"{record.writer} extended {balance.title} by {dollars(ask.cost)}", lines, "/caps", record.when
    )


def freeze_alert(record: e.Record[e.Event], event: FreezeEvent, before: Freezes) -> Alert | None:
    ask, scope = event.command, event.freeze.scope
    lines = [f"By {who_text(record.writer, record.role, ask.by, record.inside_agent)}", f"Reason: {ask.reason}"]
    if isinstance(event, FreezeLifted):
        lines += [f"Still frozen: {each.scope}" for each in before if each != event.freeze]
        return Alert("info", f"{record.writer} unfroze {scope}", _listed(lines), "/", record.when)
    if freeze_like(before, ask):
        return None
    lines.append("Its checks and gateway calls are blocked until an approver lifts the freeze.")
    return Alert("failure", f"{record.writer} froze {scope}", lines, "/", record.when)


def ask_alert(asked: CapAsked, account: Account) -> Alert:
    ask, user = asked.ask, asked.value
    lines = [_cap_line(account, account.balance(asked.name, user, ask.at), user, ask.at), f"Their reason: {ask.reason}"]
    lines += ["It was sent from inside an agent's session."] if ask.inside_agent else []
    return Alert("info", f"{user} asks for {dollars(ask.cost)} more", lines, "/", ask.at)


def cap_alert(
    event: e.Event,
    before: Accounts,
    after: Accounts,
    at: datetime,
    is_members: Callable[[str], bool],
    runs_under: Callable[[Balance], list[str]],
) -> Alert | None:
    """One message for all the allowances that the event took past a mark, but for a member's own.

    A balance passes a mark again only if a larger amount or a correction has put it back under.
    """
    passed = []
    for name, value in _touched(event, at):
        balance = after[name].balance(name, value, at)
        if (mark := _mark(balance)) and mark > (_mark(before[name].balance(name, value, at)) if name in before else 0):
            cap, tree = after[name].cap, event.posting.tree if isinstance(event, CapPosted) else None
            if cap.for_members or (cap.each == "user" and tree and is_members(tree)):
                continue
            line = _cap_line(after[name], balance, value, at)
            if mark != HALF:
                passed.append((mark, balance, line))
            elif end := _early_end(after, name, value, at):
                passed.append((mark, balance, f"{line}. At this pace it is used up at {end.isoformat(' ', 'minutes')}"))
    if not passed:
        return None
    passed.sort(key=lambda each: -each[0])
    mark, balance, _ = passed[0]
    others = f", and {len(passed) - 1} more passed a mark" if passed[1:] else ""
    what = {100: "is used up", HALF: "is on pace to run out early"}.get(mark, f"has reached {mark}%")
    headline = f"{balance.title} {what}{others}"
    lines = _listed([line for *_, line in passed])
    if mark < 100:
        return Alert("warning", headline, lines, "/caps", at)
    return Alert("failure", headline, [*lines, *_runs_lines(runs_under(balance))], "/", at)


def stand_in_for(alert: Alert) -> Alert:
    """It has no text of any user's, so a receiver that works will take it."""
    return Alert(alert.level, "an alert was rejected", ["A run or a cap may need your attention."], "/", alert.at)


def trial_alert(at: datetime) -> Alert:
    return Alert("info", "a test", ["Alerts will arrive here. Nothing needs your attention."], "/", at)


def _stopping_rules(check: e.CheckDecided) -> set[str]:
    return {hit.rule_id for hit in deciding(check.hits)}


def _standing(tree: Tree, balances: Balances | None = None, freeze: Freeze | None = None) -> list[str]:
    """What is needed to decide: the situation, the money, any other limit that is used up, the tasks and the owner."""
    usage, limits = usage_of(tree, tree.at), tree.limits.named()
    spent = dollars(tree.at_least, tree.at_most(tree.at))
    lines = [
        *_listed(wrap(situation(tree, tree.at, balances, freeze).words, LONGEST_LINE)),
        f"Spent: {spent}. Cost limit: {amount_text(tree.limits.cost)}",
    ]
    if others := [f"{amount_text(limits[name])} {name}" for name in used_up(tree.limits, usage) if name != "cost"]:
        lines.append(f"Used up: {', '.join(others)}")
    if tasks := sum(part.tasks or 0 for part in tree.parts):
        lines.append(f"Tasks done: {sum(part.done for part in tree.parts):,} of {tasks:,}")
    owner = tree.owner
    whose = [owner.user, owner.repo and f"repo {owner.repo}", *map("=".join, owner.labels.items())]
    return [*lines, f"Started by {', '.join(filter(None, whose))}"]


def _runs_lines(runs: list[str]) -> list[str]:
    latest = [f"Its latest runs: {', '.join(_listed(runs))}"] if runs else []
    return [*latest, "The runs that it stops send no alerts of their own. The page lists them."]


def _page_of(tree: Tree) -> str:
    return "/run?" + urlencode({"name": tree.name})


def _touched(event: e.Event, at: datetime) -> list[tuple[str, str]]:
    if isinstance(event, CapPosted):
        return list(event.under.items()) if event.posting.spent else []
    opening = event.opening if isinstance(event, OpeningEvent) else {}
    return [(name, value) for name, account in opening.items() for value in account.values(at)]


def _mark(balance: Balance) -> int:
    if nearly_used(balance):
        return 100 if balance.at_least >= balance.amount else int(NEARLY * 100)
    return HALF if 100 * balance.at_least >= HALF * balance.amount else 0


def _early_end(accounts: Accounts, name: str, value: str, at: datetime) -> datetime | None:
    """When the allowance will be used up, if a tenth of its period or more would then be left."""
    (cap,) = cap_views(accounts, [(name, value)], at)
    end = used_up_at(cap, at)
    return end if end and cap.resets - end >= (cap.resets - cap.from_) / 10 else None


def _cap_line(account: Account, balance: Balance, value: str, at: datetime) -> str:
    spent = dollars(balance.at_least, account.at_most(value, at))
    resets = balance.resets.isoformat(" ", "minutes")
    return f"{balance.title}: spent {spent} of {dollars(balance.amount)}, and it resets at {resets}"


def _listed(lines: list[str]) -> list[str]:
    more = len(lines) - MOST_LISTED
    return [*lines[:MOST_LISTED], f"and {more:,} more"] if more > 0 else lines


def _shortened(text: str, most: int) -> str:
    return _cut(plain(text), most)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
