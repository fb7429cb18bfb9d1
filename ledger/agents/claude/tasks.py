"""Claude Code's task list and its accepted plan, as its hook is told of them after each change."""

import os
from pathlib import Path
from typing import Any

from ledger.agents.task_list import TaskList

SWITCH = "CLAUDE_CODE_ENABLE_TODO_TOOLS"
SWITCHED_OFF = (
    "runtab: the settings say `plan: agent`, but Claude Code's task list is not turned on. "
    "Run `runtab hook install` again, and start a new session."
)


def only_ticks(event: dict[str, Any]) -> bool:
    """Whether a tool call would mark work as done, which costs nothing."""
    match event.get("tool_name"), event.get("tool_input"):
        case "TaskUpdate", {"status": "completed"}:
            return True
        case "TodoWrite", {"todos": list(todos)}:
            return bool(todos) and all(done for _, done in _todos(todos))
    return False


def take(event: dict[str, Any], file: Path) -> None:
    """Subagents share the main agent's tasks, but each has its own todos."""
    tasks = TaskList(file, os.environ.get("CLAUDE_CODE_TASK_LIST_ID") or event["session_id"])
    given = event["tool_input"] if isinstance(event.get("tool_input"), dict) else {}
    match event["tool_name"], event.get("tool_response"):
        case "TaskCreate", {"task": {"id": key, "subject": str(title)}}:
            tasks.add(str(key), title)
        case "TaskUpdate", {"success": True, "taskId": key}:
            more = event["tool_response"]
            status = (more.get("statusChange") or {}).get("to")
            tasks.update(
                str(key),
                title=given.get("subject") if "subject" in (more.get("updatedFields") or ()) else None,
                done=None if status in (None, "deleted") else status == "completed",
                deleted=status == "deleted",
            )
        case "TodoWrite", response if not event.get("agent_id"):
            # The client empties a list that is all done.
            todos = (response.get("newTodos") if isinstance(response, dict) else None) or given.get("todos")
            if isinstance(todos, list):
                tasks.replace(_todos(todos))
        case "ExitPlanMode", {"plan": str(text)} if not event.get("agent_id"):
            _accept(tasks, text)


def _todos(todos: list[Any]) -> list[tuple[str, bool]]:
    return [(str(todo.get("content")), todo.get("status") == "completed") for todo in todos if isinstance(todo, dict)]


def _accept(tasks: TaskList, text: str) -> None:
    from ledger.config.plans.counting import LARGEST_PLAN, open_tasks
    from ledger.config.plans.markdown import read_markdown

    found = read_markdown(text[:LARGEST_PLAN])
    # A plan in prose is one task, so that the work is not all done while it waits.
    tasks.accept([task.title for task in open_tasks(found)] or ["The accepted plan"], found.criteria)
