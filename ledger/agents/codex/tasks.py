"""Codex under `exec` with its task list, which only `codex exec --json` shows."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, convert

from ledger.agents.codex.command import CodexCommand
from ledger.agents.task_list import TaskList
from ledger.common.text import plain


class _Todo(Struct):
    text: str
    completed: bool


class CodexWithTasks(CodexCommand):
    """If the user did not ask for JSON, they get progress on standard error, and the last answer on standard output."""

    def __init__(self, argv: list[str], named: Sequence[str], file: Path) -> None:
        given = CodexCommand(argv)
        end = len(given.launcher) + (given.words.index("--") if "--" in given.words else len(given.words))
        is_exec = bool({"exec", "e"} & {*argv[len(given.launcher) : end]})
        self.why_no_list = None if is_exec else "only `codex exec` shows its task list"
        self._file, self._retells, self._answer = file, is_exec and not given.prints, ""
        added = ["-c", "tools.update_plan.enabled=true"] * is_exec + ["--json"] * self._retells
        super().__init__([*argv[:end], *added, *argv[end:]], None, named)

    def take(self, event: dict[str, Any]) -> None:
        super().take(event)
        match event:
            case {"item": {"type": "todo_list", "items": items}}:
                todos = [(todo.text, todo.completed) for todo in convert(items, list[_Todo])]
                TaskList(self._file, self._thread or "").replace_or_warn(todos)
            case _ if self._retells:
                self._retell(event)

    def relay(self, output: bytes) -> None:
        if self._retells:
            self.printed(output)
        else:
            super().relay(output)

    def _retell(self, event: dict[str, Any]) -> None:
        match event:
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                self._answer = text + "\n"
                _show(text)
            case {"type": "item.started", "item": {"command": str(command)}}:
                _show(f"$ {command}")
            case {"type": "error", "message": str(text)} | {"type": "turn.failed", "error": {"message": str(text)}}:
                _show(f"ERROR: {text}")
            case {"type": "turn.completed"}:
                self._unsent += self._answer.encode()


def _show(text: str) -> None:
    print(*map(plain, text.splitlines()), sep="\n", file=sys.stderr)
