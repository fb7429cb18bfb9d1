"""What each Claude Code hook event means for the ledger."""

import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from ledger.agents.claude.hook_protocol import (
    BEFORE_A_CALL,
    GATES,
    STOPS,
    TASK_TOOLS,
    TOOL_RAN,
    WAITS,
    Answer,
    halt,
    note,
    permission,
)
from ledger.client.client import Client
from ledger.client.files import is_attached
from ledger.common.errors import InvalidInput, Refused, RuntabError, StoreError
from ledger.common.models import validate
from ledger.common.money import dollars
from ledger.common.text import plain
from ledger.rules.budget import commands as c
from ledger.rules.budget.state import Tree
from ledger.rules.policy.rules import EXHAUSTED, Verdict
from ledger.runners import markers
from ledger.runners.hook import late_totals, questions
from ledger.runners.hook.notes import wants_notes
from ledger.system.side_files import SideFiles
from ledger.views.answers import Decision
from ledger.views.cap_warnings import cap_warnings

RUNNER = "claude-code"
NEARING_A_LIMIT = "AG-BUD-002"
_AFTER_A_CALL = ("PostToolBatch", "Stop")


def handle(
    event: dict[str, Any],
    store: str | None,
    seconds: float,
    *,
    key: str | None = None,
    client_for: Callable[[str], Client] | None = None,
) -> Answer:
    """Under one `key`, an event can be handled twice and counts once. `client_for` gives a run's kept client."""
    name = event["hook_event_name"]
    if name not in (*GATES, *WAITS, TOOL_RAN, "SubagentStop"):
        return {}
    if not isinstance(event.get("session_id"), str) or not isinstance(event.get("transcript_path"), str):
        raise InvalidInput("the hook's input has no session_id or transcript_path")
    client = client_for(_run_of(event)) if client_for else new_client(store, seconds)
    late_totals.collect(client)
    session = _Session(client, event)
    answer = session.gate(key) if name in GATES else session.tool_ran() if name == TOOL_RAN else session.record()
    client.close()
    return answer


def new_client(store: str | None, seconds: float) -> Client:
    return Client(store, timeout=seconds / 2)


def _run_of(event: dict[str, Any]) -> str:
    return os.environ.get("RUNTAB_RUN") or str(event["session_id"])


def halts(decision: Verdict, *, unattended: bool) -> bool:
    """With nobody to ask, Claude Code would refuse the one tool and go on spending."""
    return decision == "BLOCK" or (unattended and decision == "REQUIRE_APPROVAL")


class _Session:
    def __init__(self, client: Client, event: dict[str, Any]) -> None:
        self.client, self.event, self.name = client, event, event["hook_event_name"]
        self.has_own_run = not os.environ.get("RUNTAB_RUN")
        self.run = _run_of(event)
        self.unit = os.environ.get("RUNTAB_UNIT") or None
        self.transcript = event["transcript_path"]
        self.start_warnings: list[str | None] = []

    def gate(self, key: str | None) -> Answer:
        tree = self._tree()
        if not is_attached(tree, self.transcript) and self._should_have_a_file():
            self._send(c.Read, transcript=self.transcript, unit=self.unit)
            tree = self.client.tree(self.run)
        decision = self._check(key, tree)
        if halts(decision.decision, unattended=bool(os.environ.get("RUNTAB_UNATTENDED"))):
            return self._halt(decision, lets_it_run=self._is_a_free_tick(decision, tree))
        if decision.decision == "REQUIRE_APPROVAL":
            return self._ask(decision) if self.name == "PreToolUse" else {}  # only a tool call can ask
        is_all_that_happened = decision.seq == tree.seq + 1
        # A trip to the service is dear, and the hook after this tool call can tell of a new unknown cost as well.
        can_wait = self.client.is_remote and self.name == "PreToolUse" and NEARING_A_LIMIT not in decision.rules
        warnings = self._warnings(decision, tree if is_all_that_happened or can_wait else self.client.tree(self.run))
        return note(self.name, decision.note) | ({"systemMessage": plain(" ".join(warnings))} if warnings else {})

    def record(self) -> Answer:
        if self._should_have_a_file():
            self._tree()
            options = {"transcript": self.transcript, "unit": self.unit, "finished": self.name == "SessionEnd"}
            read = validate(c.Read, {"run": self.run, **options})
            if read.finished:
                late_totals.expect(self.client, read)
            self.client.execute(read)
        tree = self.client.find_tree(self.run) if self.has_own_run and self._waits() else None
        if tree and tree.phase == "open":
            self._send(c.Pause)
        return {}

    def tool_ran(self) -> Answer:
        if self.event.get("tool_name") in TASK_TOOLS and (file := self._list_file(self.client.find_tree(self.run))):
            from ledger.agents.claude import tasks as claude_tasks

            claude_tasks.take(self.event, file)
            self.client.record_plans(self.run)  # no check may follow
        for rule in questions.answered(self.event):
            if rule not in self.client.tree(self.run).approved:
                self._send(c.Approve, rule=rule, reason="answered Yes in Claude Code")
        return {}

    def _check(self, key: str | None, tree: Tree) -> Decision:
        question = self._question()
        if key and question["count"]:
            try:
                return cast(Decision, self._send(c.Check, tree, **question, key=key))
            except Refused:  # it was allowed and counted, but that answer no longer holds
                question["count"] = None
        return cast(Decision, self._send(c.Check, tree, **question))

    def _list_file(self, tree: Tree | None) -> Path | None:
        """A reviewer's own tasks are not the run's."""
        if not (tree and tree.plans) or (os.environ.get("RUNTAB_STAGE") or "work") != "work":
            return None
        from ledger.runners.task_file import list_file

        return list_file(tree, self.run)

    def _is_a_free_tick(self, decision: Decision, tree: Tree) -> bool:
        """The call that asks for it is paid for, and without the last tick there is no grace for the review."""
        refusals = {hit.rule_id for hit in decision.hits if hit.mode == "enforce"}
        if self.name != "PreToolUse" or refusals != {EXHAUSTED} or not self._list_file(tree):
            return False
        from ledger.agents.claude import tasks as claude_tasks

        return claude_tasks.only_ticks(self.event)

    def _halt(self, decision: Decision, *, lets_it_run: bool) -> Answer:
        from ledger.runners.hook.text import halt_text

        # The reason has no word of `raise`, which the model could run itself.
        answer = halt(self.name, plain(f"runtab: {decision.message} (run {self.run})"))
        if lets_it_run:
            del answer["hookSpecificOutput"]
        with suppress(RuntabError):  # the halt stands without its explanation
            tree = self.client.tree(self.run)
            answer["systemMessage"] = halt_text(tree, decision, self.client.now(), self.client.project)
        return answer

    def _ask(self, decision: Decision) -> Answer:
        from ledger.runners.hook.text import question_text

        hits = [hit for hit in decision.hits if hit.mode == "enforce"]
        # A rule about a tool guards each call of it. With the service, the agent's token may not approve.
        lasting = not self.client.is_remote and not any("context.tool" in hit.values for hit in hits)
        if lasting and self.event.get("tool_use_id"):
            questions.remember(self.event, [hit.rule_id for hit in hits])
        # With nobody at a terminal, Claude Code refuses the call and gives the question to the model.
        private = not os.environ.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk")
        tree, now = self.client.tree(self.run), self.client.now()
        return permission("ask", question_text(tree, hits, now, lasting=lasting, with_commands=private))

    def _waits(self) -> bool:
        if self.name in STOPS:  # other agents of the session may still be at work
            return not self.event.get("background_tasks") and not self.event.get("agent_id")
        return self.name in WAITS

    def _tree(self) -> Tree:
        if markers.is_lost(self.client, self.run):
            raise StoreError(
                f"the ledger that had run {self.run} is gone. Restore it from a backup or with `runtab import`, "
                f"or go on with a new budget: `runtab start {shlex.quote(self.run)}`"
            )
        tree = self.client.find_tree(self.run)
        if not tree and self.has_own_run:
            self.start_warnings.append(markers.loss_warning(self.client, self.run))
            self._start()
        tree = tree or self.client.tree(self.run)
        markers.remember(self.client, self.run)
        return tree

    def _start(self) -> None:
        from ledger.agents.claude import (
            tasks as claude_tasks,  # only a first event pays for these, and for the settings
        )
        from ledger.runners.own_plan import with_settings_plan
        from ledger.runners.project_label import with_project_label

        start = validate(c.Start, {"run": self.run, "key": "session"})  # the key lets parallel hooks all start it
        start = with_settings_plan(start, self.client.project)
        if start.plan == c.AGENTS_OWN and not os.environ.get(claude_tasks.SWITCH):
            self.start_warnings.append(claude_tasks.SWITCHED_OFF)
        try:
            self.client.execute(with_project_label(start, self.client.project))
        except Refused:
            if not self.client.find_tree(self.run):  # else a hook with other labels was quicker
                raise

    def _should_have_a_file(self) -> bool:
        """A new session has none yet. Once a call has certainly been made, a missing one is an unknown cost."""
        written = os.path.exists(self.transcript) and os.path.getsize(self.transcript) > 0
        return written or self.name in _AFTER_A_CALL

    def _question(self) -> dict[str, Any]:
        prompt = str(self.event.get("prompt", ""))
        invokes = self.name == "UserPromptSubmit" and self.has_own_run and not prompt.startswith("<task-notification>")
        listens = self.name in BEFORE_A_CALL and wants_notes(self.client.project)
        return {
            "listener": self.event["session_id"] if listens else None,
            "subagent": self.event.get("agent_id") or None if listens else None,
            "stage": os.environ.get("RUNTAB_STAGE") or "work",
            "unit": self.unit,
            "tool": self.event.get("tool_name"),
            "runner": RUNNER,
            "underway": not invokes,
            "estimate_unknown": True,
            "count": "invocation" if invokes else "step" if self.name == "PreToolUse" else None,
        }

    def _warnings(self, decision: Decision, tree: Tree) -> list[str]:
        now, warnings = self.client.now(), [text for text in self.start_warnings if text]
        limit = f" of {dollars(tree.limits.cost)}" if tree.limits.cost else ""
        spent = dollars(tree.at_least, tree.at_most(now)) + limit
        if NEARING_A_LIMIT in decision.rules and self._first_time(f"nearing {len(tree.changes)}"):
            message = next(hit.message for hit in decision.hits if hit.rule_id == NEARING_A_LIMIT)
            warnings.append(f"runtab: {message}. Spent so far: {spent}.")
        warnings += [f"runtab: {text}." for key, text in cap_warnings(decision).items() if self._first_time(key)]
        if self.client.warning and self._first_time("connection"):
            warnings.append(f"runtab: {self.client.warning}.")
        unbounded = next((flag for flag in tree.flags(now) if flag.margin is None), None)
        if unbounded and self._first_time("unknown"):
            warnings.append(f"runtab: the cost is {spent}: {unbounded.reason}. `runtab status {self.run}` has more.")
        return warnings

    def _first_time(self, warning: str) -> bool:
        return SideFiles(self.client.log.side_folder / "warned", days=90).add(f"{self.run}\n{warning}")

    def _send(self, kind: type[c.Command], just_read: Tree | None = None, **options: Any) -> object:
        return self.client.execute(validate(kind, {"run": self.run, **options}), just_read)
