"""What each Claude Code hook event means for the ledger."""

import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any, TypeVar, cast

from ledger.agents.claude import hook_protocol as claude
from ledger.agents.claude.hook_protocol import Answer, HookEvent
from ledger.client.client import Client, Order, Reply
from ledger.common.errors import InvalidInput, NoLedger, Refused, StoreError
from ledger.common.models import validate
from ledger.common.text import plain
from ledger.rules.access.first_use import SESSION, names_for
from ledger.rules.budget import commands as c
from ledger.rules.policy.rules import CLOSED, EXHAUSTED, NEARING_A_LIMIT, halts
from ledger.runners import markers
from ledger.runners.hook import RUNNER, late_totals, questions
from ledger.runners.hook.notes import wants_notes
from ledger.system.side_files import SideFiles
from ledger.views.answers import Decision
from ledger.views.cap_text import cap_warnings
from ledger.views.quota_text import NOT_SHOWN, ONLY_STATUS_LINE, unseen_warning
from ledger.views.summary import Followed, Summary

C = TypeVar("C", bound=c.Command)


def handle(
    fields: dict[str, Any],
    store: str | None,
    seconds: float,
    *,
    key: str | None = None,
    client_for: Callable[[str], Client] | None = None,
) -> Answer:
    """Under one `key`, an event can be handled twice and counts once. `client_for` gives a run's kept client."""
    event = HookEvent(fields)
    if not event.is_of_interest:
        return {}
    if event.lacks:
        raise InvalidInput(f"the hook's input has no {event.lacks}")
    client = client_for(_run_of(event)) if client_for else new_client(store, seconds)
    late_totals.collect(client)
    session = _Session(client, event)
    answer = session.gate(key) if event.is_a_gate else session.tool_ran() if event.is_after_a_tool else session.record()
    client.rest()
    return answer


def new_client(store: str | None, seconds: float) -> Client:
    return Client(store, timeout=seconds / 2)


def _run_of(event: HookEvent) -> str:
    return os.environ.get("RUNTAB_RUN") or event.session


class _Session:
    def __init__(self, client: Client, event: HookEvent) -> None:
        self.client, self.event = client, event
        self.has_own_run = not os.environ.get("RUNTAB_RUN")
        self.run = _run_of(event)
        if self.has_own_run and client.is_remote and (later := self._later_runs().get(event.session)):
            self.run = later.decode()
        self.unit = os.environ.get("RUNTAB_UNIT") or None
        self.transcript = event.transcript
        self.start_warnings: list[str | None] = []

    def gate(self, key: str | None) -> Answer:
        decision, tree = self._check(key)
        while CLOSED in decision.rules and self._moves_on():
            decision, tree = self._check(key)
        if halts(decision.decision, unattended=bool(os.environ.get("RUNTAB_UNATTENDED"))):
            return self._halt(decision, tree)
        if decision.decision == "REQUIRE_APPROVAL":
            return self._ask(decision, tree) if self.event.is_before_a_tool else {}
        warnings = self._warnings(decision, tree)
        return claude.note(self.event, decision.note) | claude.message(plain(" ".join(warnings)))

    def record(self) -> Answer:
        pauses = self.has_own_run and self.event.leaves_the_session_idle
        outcome = c.CLEARED if self.event.clears_the_session else None
        pause = [Order(self._command(c.Pause, outcome=outcome), if_needed=True)] if pauses else []
        if self._should_have_a_file():
            read = self._command(
                c.Read, transcript=self.transcript, unit=self.unit, finished=self.event.ends_the_session
            )
            if read.finished:
                late_totals.expect(self.client, read)
            self._send(Order(read), *pause)
        elif pause:
            with suppress(NoLedger, Refused):  # it has no run yet
                self.client.send(*pause)
        return {}

    def tool_ran(self) -> Answer:
        if self.event.is_about_tasks:
            plans, lineage = self.client.plans_of(self.run)
            if file := self._list_file(plans, lineage):
                from ledger.agents.claude import tasks as claude_tasks

                claude_tasks.take(self.event.fields, file)
                self.client.record_plans(self.run, plans)  # no check may follow
        reason = "answered Yes in Claude Code"
        if approvals := [self._command(c.Approve, rule=rule, reason=reason) for rule in questions.answered(self.event)]:
            self.client.send(*(Order(approval, if_needed=True) for approval in approvals))
        return {}

    def _check(self, key: str | None) -> tuple[Decision, Summary]:
        question, attach = self._question(), self.transcript if self._should_have_a_file() else None

        def ask(**options: Any) -> tuple[Decision, Summary]:
            (reply,) = self._send(Order(self._command(c.Check, **options), attach=attach, wants_summary=True))
            return cast(Decision, reply.told.receipt), reply.told.summary

        if key and question["count"]:
            try:
                return ask(**question, key=key)
            except Refused:  # it was allowed and counted, but that answer no longer holds
                question["count"] = None
        return ask(**question)

    def _moves_on(self) -> bool:
        """A member's session whose run has closed goes on in the next."""
        found = self.client.find(self.run) if self.has_own_run and self.client.is_remote else None
        if not (found and found.role == "member" and found.state == "closed"):
            return False
        from_here = dropwhile(lambda name: name != self.run, names_for(self.event.session))
        self.run = next(islice(from_here, 1, None))
        self._later_runs().put(self.event.session, self.run.encode())
        return True

    def _later_runs(self) -> SideFiles:
        return SideFiles(self.client.log.side_folder / "later-runs", days=90)

    def _list_file(self, plans: list[Followed], lineage: list[str]) -> Path | None:
        """A reviewer's own tasks are not the run's."""
        if not plans or (os.environ.get("RUNTAB_STAGE") or "work") != "work":
            return None
        from ledger.runners.task_file import list_file

        return list_file(plans, lineage)

    def _is_a_free_tick(self, decision: Decision, tree: Summary) -> bool:
        """The call that asks for it is paid for, and without the last tick there is no grace for the review."""
        refusals = {hit.rule_id for hit in decision.hits if hit.mode == "enforce"}
        if not self.event.is_before_a_tool or refusals != {EXHAUSTED} or not self._list_file(tree.plans, tree.lineage):
            return False
        from ledger.agents.claude import tasks as claude_tasks

        return claude_tasks.only_ticks(self.event.fields)

    def _halt(self, decision: Decision, tree: Summary) -> Answer:
        from ledger.runners.hook.text import halt_text

        # The reason has no word of `raise`, which the model could run itself.
        reason = plain(f"runtab: {decision.words} (run {self.run})")
        answer = claude.halt(self.event, reason, after_the_tool=self._is_a_free_tick(decision, tree))
        return answer | claude.message(halt_text(tree, decision, self.client.project, self.client.address))

    def _ask(self, decision: Decision, tree: Summary) -> Answer:
        from ledger.runners.hook.text import question_text

        hits = [hit for hit in decision.hits if hit.mode == "enforce"]
        # A rule about a tool guards each call of it. With the service, the agent's token may not approve.
        lasting = not self.client.is_remote and not any("context.tool" in hit.values for hit in hits)
        if lasting and self.event.tool_call:
            questions.remember(self.event, [hit.rule_id for hit in hits])
        with_commands = claude.questions_reach_a_person() and not tree.member
        return claude.ask(question_text(tree, hits, lasting=lasting, with_commands=with_commands))

    def _send(self, *orders: Order) -> list[Reply]:
        """The session's own run is started with them, if it is new."""
        client, run = self.client, self.run
        if markers.is_lost(client, run):
            raise StoreError(
                f"the ledger that had run {run} is gone. Restore it from a backup or with `runtab import`, "
                f"or go on with a new budget: `runtab start {shlex.quote(run)}`"
            )
        replies = None
        if not self.has_own_run or client.has_seen(run):
            try:
                replies = client.send(*orders)
            except (NoLedger, Refused):
                if not self.has_own_run or client.find(run):
                    raise
        if replies is None:
            start, warnings = self._start()
            started, *replies = client.send(Order(start, if_needed=True), *orders)
            self.start_warnings += warnings if started.receipt else ()
        markers.remember(client, run)
        return replies

    def _start(self) -> tuple[c.Start, list[str | None]]:
        """With what to say if it does start the run."""
        from ledger.agents.claude import (
            tasks as claude_tasks,  # only a first event pays for these, and for the settings
        )
        from ledger.runners.new_run import with_project_label, with_settings_plan, with_settings_quota

        start = with_settings_plan(self._command(c.Start, key=SESSION), self.client.project)
        start = with_settings_quota(start, self.client.project)
        warnings = [markers.loss_warning(self.client, self.run)]
        if start.plan == c.AGENTS_OWN and not os.environ.get(claude_tasks.SWITCH):
            warnings.append(claude_tasks.SWITCHED_OFF)
        return with_project_label(start, self.client.project), warnings

    def _should_have_a_file(self) -> bool:
        """A new session has none yet. Once a call has certainly been made, a missing one is an unknown cost."""
        written = os.path.exists(self.transcript) and os.path.getsize(self.transcript) > 0
        return written or self.event.is_after_a_call

    def _question(self) -> dict[str, Any]:
        invokes = self.has_own_run and self.event.is_a_persons_prompt
        listens = self.event.is_before_a_call and wants_notes(self.client.project)
        return {
            "listener": self.event.session if listens else None,
            "subagent": self.event.subagent if listens else None,
            "stage": os.environ.get("RUNTAB_STAGE") or "work",
            "unit": self.unit,
            "tool": self.event.tool,
            "runner": RUNNER,
            "underway": not invokes,
            "estimate_unknown": True,
            "count": "invocation" if invokes else "step" if self.event.is_before_a_tool else None,
        }

    def _warnings(self, decision: Decision, tree: Summary) -> list[str]:
        warnings, spent = [text for text in self.start_warnings if text], tree.spent
        if NEARING_A_LIMIT in decision.rules and self._first_time(f"nearing {tree.raises}"):
            message = next(hit.message for hit in decision.hits if hit.rule_id == NEARING_A_LIMIT)
            warnings.append(f"runtab: {message}. Spent so far: {spent}.")
        of_caps = cap_warnings(decision, tree.member)
        warnings += [f"runtab: {text}." for key, text in of_caps.items() if self._first_time(key)]
        if self.has_own_run and tree.quota and not tree.quota_was_seen:  # otherwise its runner says so
            warnings += self._quota_warnings(tree)
        if self.client.warning and self._first_time("connection"):
            warnings.append(f"runtab: {self.client.warning}.")
        if tree.unbounded and self._first_time("unknown"):
            warnings.append(f"runtab: the cost is {spent}: {tree.unbounded}. `runtab status {self.run}` has more.")
        return warnings

    def _quota_warnings(self, tree: Summary) -> list[str]:
        from ledger.agents.claude.settings import has_status_line

        if not has_status_line(os.environ):
            return [unseen_warning(ONLY_STATUS_LINE)] if self._first_time("quota") else []
        if self.event.is_before_a_call and tree.used["tokens"] and self._first_time("quota"):
            return [unseen_warning(f"{NOT_SHOWN}, through a status line that runs `runtab status --line`")]
        return []

    def _first_time(self, warning: str) -> bool:
        return SideFiles(self.client.log.side_folder / "warned", days=90).add(f"{self.run}\n{warning}")

    def _command(self, kind: type[C], **options: Any) -> C:
        return validate(kind, {"run": self.run, **options})
