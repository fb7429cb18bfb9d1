"""The Claude Code hook's process: it always answers, in time, and refuses when it cannot decide.

Claude Code lets an action through if its hook fails or is late. So this module imports next to nothing, and the
deadline is running before the ledger's own code is loaded.
"""

import json
import os
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

from ledger.common.errors import RuntabError
from ledger.runners import questions
from ledger.runners.hook_protocol import GATES, TOOL_RAN, Answer, halt
from ledger.system.environment import enter_project, project_folder, seconds_from

DEADLINE = 20.0

_answering = threading.Lock()


def main(store: str | None = None) -> NoReturn:
    event: dict[str, Any] = {"hook_event_name": "PreToolUse"}  # assumed until the input says otherwise
    try:
        seconds = seconds_from("RUNTAB_HOOK_SECONDS", DEADLINE)
        threading.Timer(seconds, _give_up, [event, f"no answer within {seconds:g} s"]).start()
        event |= json.loads(sys.stdin.buffer.read())
        if event["hook_event_name"] == TOOL_RAN and not questions.answered(event):
            _finish({})
        enter_project(event.get("cwd"))
        from ledger.runners.session import handle

        _finish(handle(event, store, seconds))
    except RuntabError as error:
        _give_up(event, str(error))
    except Exception as error:
        _give_up(event, f"{type(error).__name__}: {error}")


def _give_up(event: dict[str, Any], cause: str) -> NoReturn:
    name, reason = event["hook_event_name"], f"runtab could not check the budget: {cause}"
    _finish(halt(name, reason) if name in GATES and not _lets_through() else {"systemMessage": reason})


def _lets_through() -> bool:
    try:
        from ledger.config.settings import load_settings

        return load_settings(project_folder(Path.cwd())).hook.on_error == "allow"
    except Exception:
        return False


def _finish(answer: Answer) -> NoReturn:
    _answering.acquire()  # never released: the deadline and the work must not both answer
    if answer:
        print(json.dumps(answer), flush=True)
    os._exit(0)  # on Stop, exit status 2 would make the agent go on
