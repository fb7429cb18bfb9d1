"""The events that Claude Code sends to a hook, and the answers that it understands."""

from typing import Any

GATES = ("PreToolUse", "PostToolBatch", "UserPromptSubmit")  # the events that can stop an agent
BEFORE_A_CALL = ("PostToolBatch", "UserPromptSubmit")  # the model reads their notes next
STOPS = ("Stop", "StopFailure")  # a turn has ended: well, or on an API error such as a rate limit
WAITS = (*STOPS, "SessionEnd", "PermissionRequest")  # the agent now waits, or is gone
TOOL_RAN = "PostToolUse"
TASK_TOOLS = ("TaskCreate", "TaskUpdate", "TodoWrite", "ExitPlanMode")
Answer = dict[str, Any]


def halt(event_name: str, reason: str) -> Answer:
    """`continue: false` alone would still run the pending tool, and `deny` alone would let the agent go on.

    The model reads the reason, at the next prompt. Only a `systemMessage` is kept from it.
    """
    answer = {"continue": False, "stopReason": reason}
    return answer | permission("deny", reason) if event_name == "PreToolUse" else answer


def note(event_name: str, text: str | None) -> Answer:
    """It is appended to the conversation, so the prompt cache stays whole."""
    return {"hookSpecificOutput": {"hookEventName": event_name, "additionalContext": text}} if text else {}


def permission(decision: str, reason: str) -> Answer:
    output = {"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": output}
