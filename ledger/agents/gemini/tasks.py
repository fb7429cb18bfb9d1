"""Gemini CLI's task list, from the calls of `write_todos` in its chat. A subagent has a chat of its own."""

import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from ledger.agents.gemini.home import config_folder
from ledger.agents.task_list import TaskList

TOOL = "write_todos"
POLL_SECONDS = 0.05


class _GeminiTodo(Struct):
    description: str
    status: str


class _Arguments(Struct):
    todos: list[_GeminiTodo]


class _Call(Struct):
    id: str = ""
    name: str = ""
    status: str = ""
    timestamp: str = ""
    args: msgspec.Raw = msgspec.Raw(b"{}")


class _Message(Struct, rename="camel"):
    tool_calls: list[_Call] = []


class ChatTasks:
    """Reads the chat in a thread, until `end`. `since` leaves out what a resumed session did before."""

    def __init__(self, file: Path, find: Callable[[], list[str]], since: str) -> None:
        self._file, self._find, self._since = file, find, since
        self._read: dict[str, int] = {}  # bytes, by chat
        self._taken: set[str] = set()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def end(self) -> None:
        self._ended.set()
        self._thread.join()
        self._catch_up()

    def _watch(self) -> None:
        while not self._ended.wait(POLL_SECONDS):
            self._catch_up()

    def _catch_up(self) -> None:
        for chat in self._find() if self._ended.is_set() or not self._read else list(self._read):
            with suppress(OSError), open(chat, "rb") as lines:
                lines.seek(self._read.setdefault(chat, 0))
                while (line := lines.readline()).endswith(b"\n"):
                    self._read[chat] += len(line)
                    if TOOL.encode() in line:
                        self._take(TaskList(self._file, Path(chat).stem[-8:]), line)  # its session's id

    def _take(self, tasks: TaskList, line: bytes) -> None:
        with suppress(msgspec.MsgspecError, RecursionError):
            for call in msgspec.json.decode(line, type=_Message).tool_calls:
                is_new = call.timestamp >= self._since and call.id not in self._taken
                if is_new and (call.name, call.status) == (TOOL, "success"):
                    self._taken.add(call.id)
                    todos = msgspec.json.decode(call.args, type=_Arguments).todos
                    kept = (todo for todo in todos if todo.status != "cancelled")  # that is, deleted while open
                    tasks.replace_or_warn((todo.description, todo.status == "completed") for todo in kept)


def why_no_list(words: Sequence[str], model: str | None, environment: Mapping[str, str]) -> str | None:
    """Allowing the tool is a change to Gemini CLI's approvals, so it is left to the user."""
    home = config_folder(environment)
    settings = _text_of([Path(".gemini/settings.json"), home / "settings.json", *home.glob("policies/*.toml")])
    named = re.search(r'"model"\s*:\s*\{[^{}]*"name"\s*:\s*"([^"]*)"', settings)
    if not re.match(r"gemini-2\b", model or environment.get("GEMINI_MODEL") or (named[1] if named else "")):
        return "Gemini CLI has a task list only on Gemini 2 models, as with -m gemini-2.5-pro"
    options = {part for word in words for part in re.split("[=,]", word)}
    is_allowed = options & {TOOL, "-y", "--yolo", "yolo", "--policy"} or TOOL in settings
    if options & {"-p", "--prompt"} and not is_allowed:
        return f"Gemini CLI needs approval to keep a task list; give it --allowed-tools {TOOL}"
    return None


def _text_of(paths: Iterable[Path]) -> str:
    texts = []
    for path in paths:
        with suppress(OSError):
            texts.append(path.read_text(errors="replace"))
    return "\n".join(texts)
