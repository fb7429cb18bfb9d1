"""The events that Claude Code sends to a hook, and the answers that it understands.

The hook loads this before its deadline is running, so it imports next to nothing.
"""

import os
from typing import Any

_BEFORE_A_TOOL, TOOL_RAN, _PROMPT = "PreToolUse", "PostToolUse", "UserPromptSubmit"
GATES = (_BEFORE_A_TOOL, "PostToolBatch", _PROMPT)  # the events that can stop an agent
_STOPS = ("Stop", "StopFailure")  # a turn has ended: well, or on an API error such as a rate limit
WAITS = (*_STOPS, "SessionEnd", "PermissionRequest")  # the agent now waits, or is gone
TASK_TOOLS = ("TaskCreate", "TaskUpdate", "TodoWrite", "ExitPlanMode")
ASSUMED = {"hook_event_name": _BEFORE_A_TOOL}  # until the input says otherwise
Answer = dict[str, Any]


class HookEvent:
    """A view of the hook's input."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields
        self.name: str = fields["hook_event_name"]
        self.session: str = fields.get("session_id", "")
        self.transcript: str = fields.get("transcript_path", "")
        self.folder: str | None = fields.get("cwd")
        self.subagent: str | None = fields.get("agent_id") or None
        self.tool: str | None = fields.get("tool_name")
        self.tool_call: str | None = fields.get("tool_use_id")

    @property
    def lacks(self) -> str | None:
        """What every event should have, if this one does not."""
        needed = "session_id", "transcript_path"
        return None if all(isinstance(self.fields.get(name), str) for name in needed) else " or ".join(needed)

    @property
    def is_of_interest(self) -> bool:
        return self.name in (*GATES, *WAITS, TOOL_RAN, "SubagentStop")

    @property
    def is_a_gate(self) -> bool:
        return self.name in GATES

    @property
    def is_before_a_tool(self) -> bool:
        """Only here can a hook ask the person."""
        return self.name == _BEFORE_A_TOOL

    @property
    def is_after_a_tool(self) -> bool:
        return self.name == TOOL_RAN

    @property
    def is_about_tasks(self) -> bool:
        return self.tool in TASK_TOOLS

    @property
    def is_before_a_call(self) -> bool:
        """The model reads a note next."""
        return self.name in ("PostToolBatch", _PROMPT)

    @property
    def is_after_a_call(self) -> bool:
        """The model has certainly been called."""
        return self.name in ("PostToolBatch", "Stop")

    @property
    def is_a_persons_prompt(self) -> bool:
        """The end of a background task also comes as a prompt."""
        return self.name == _PROMPT and not str(self.fields.get("prompt", "")).startswith("<task-notification>")

    @property
    def leaves_the_session_idle(self) -> bool:
        if self.name in _STOPS:  # other agents of the session may still be at work
            return not self.fields.get("background_tasks") and not self.subagent
        return self.name in WAITS

    @property
    def ends_the_session(self) -> bool:
        return self.name == "SessionEnd"

    @property
    def clears_the_session(self) -> bool:
        return self.ends_the_session and self.fields.get("reason") == "clear"


def questions_reach_a_person() -> bool:
    """With nobody at a terminal, Claude Code refuses the call and gives the question to the model."""
    return not os.environ.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk")


def halt(event: HookEvent, reason: str, *, after_the_tool: bool = False) -> Answer:
    """`continue: false` alone would still run the pending tool, and `deny` alone would let the agent go on.

    The model reads the reason, at the next prompt.
    """
    answer = {"continue": False, "stopReason": reason}
    return answer | _permission("deny", reason) if event.is_before_a_tool and not after_the_tool else answer


def ask(question: str) -> Answer:
    return _permission("ask", question)


def note(event: HookEvent, text: str | None) -> Answer:
    """For the model. It is appended to the conversation, so the prompt cache stays whole."""
    return {"hookSpecificOutput": {"hookEventName": event.name, "additionalContext": text}} if text else {}


def message(text: str) -> Answer:
    """For the person. It is kept from the model."""
    return {"systemMessage": text} if text else {}


def _permission(decision: str, reason: str) -> Answer:
    output = {"hookEventName": _BEFORE_A_TOOL, "permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": output}
