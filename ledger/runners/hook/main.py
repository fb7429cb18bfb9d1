"""The Claude Code hook's process: it always answers, in time, and refuses when it cannot decide.

Claude Code lets an action through if its hook fails or is late. So this module imports next to nothing, and the
deadline is running before the ledger's own code is loaded.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any, NoReturn

from ledger.agents.claude.hook_protocol import ASSUMED, Answer, HookEvent, halt, message
from ledger.common.errors import RuntabError, TooLarge
from ledger.runners.hook import questions
from ledger.runners.hook.resident.client import LARGEST_EVENT, Attempt
from ledger.system.environment import enter_project, project_folder, seconds_from
from ledger.system.variables import HOOK_SECONDS

_answering = threading.Lock()


def main(store: str | None = None, attempt: Attempt | None = None) -> NoReturn:
    """`attempt` is an event that the resident process has not answered."""
    event: dict[str, Any] = dict(ASSUMED)
    attempt = attempt or Attempt()
    try:
        seconds = deadline()
        left = attempt.began + seconds - time.monotonic()
        threading.Timer(left, _give_up, [event, f"no answer within {seconds:g} s"]).start()
        if len(text := attempt.input + sys.stdin.buffer.read(LARGEST_EVENT + 1)) > LARGEST_EVENT:
            raise TooLarge(f"the hook's input is at most {LARGEST_EVENT // 1024**2} MiB")
        event |= json.loads(text)
        if not enter(HookEvent(event)):
            _finish({})
        if attempt.found_nobody:
            from ledger.runners.hook.resident.start import start

            start()
        from ledger.runners.hook.session import handle

        _finish(handle(event, store, seconds, key=attempt.key))
    except RuntabError as error:
        _give_up(event, str(error))
    except Exception as error:
        _give_up(event, f"{type(error).__name__}: {error}")


def deadline() -> float:
    return seconds_from("RUNTAB_HOOK_SECONDS", HOOK_SECONDS)


def enter(event: HookEvent) -> bool:
    """Goes to the event's project, unless there is nothing to do."""
    if event.is_after_a_tool and not event.is_about_tasks and not questions.answered(event):
        return False
    enter_project(event.folder)
    return True


def _give_up(fields: dict[str, Any], cause: str) -> NoReturn:
    event, reason = HookEvent(fields), f"runtab could not check the budget: {cause}"
    _finish(halt(event, reason) if event.is_a_gate and not _lets_through() else message(reason))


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
