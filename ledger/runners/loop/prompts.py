"""What `loop` tells its agents. A prompt starts with our own words, so no task can pass for an option."""

from collections.abc import Sequence
from pathlib import Path

from ledger.config.plans.found import Found, Task
from ledger.runners.exec.verify import FAIL, PASS

_LONGEST_QUOTE = 8 * 1024


def handoff_of(plan: Path) -> Path:
    return plan / "handoff.md" if plan.is_dir() else plan.with_name(f"{plan.stem}.handoff.md")


def for_task(plan: Path, found: Found, task: Task) -> str:
    how = "put [x] in its box or heading" if found.place == "line" else 'set "passes" to true, or "status" to "done"'
    where = f"{found.place} {task.place}" + (f" of {found.file}" if found.file else "")
    return _for_work(
        plan,
        f"Do this one task of the plan in {plan} ({where}):\n\n{_quoted(task.title)}\n\n"
        f"Once it is done, and only then, mark it as done in the plan: {how}. Leave the other tasks as they are.",
    )


def for_lost_tasks(plan: Path, titles: Sequence[str]) -> str:
    among = f" These were open:\n\n{_quoted(chr(10).join(titles))}" if titles else ""
    return _for_work(plan, f"The plan in {plan} has lost open tasks, or cannot be read. Put them back, open.{among}")


def for_mending(plan: Path, check: str, said: str) -> str:
    return _for_work(
        plan,
        f"Every task of the plan in {plan} is marked as done, but the {check} failed:\n\n{_quoted(said)}\n\n"
        "Mend the work. Do not weaken a test or a criterion to make it pass.",
    )


def for_review(plan: Path) -> str:
    return (
        f"Review the work in this folder against the acceptance criteria in {plan}, or against its tasks if it has no "
        "criteria. Read the code, since a ticked task proves nothing. Change no file. Say what must be mended, if "
        f"anything. The last line of your answer is the one word {PASS} if every criterion is met, or else {FAIL}."
    )


def _for_work(plan: Path, request: str) -> str:
    handoff = handoff_of(plan)
    earlier = f"An earlier agent left notes in {handoff}, which may be out of date. " if handoff.exists() else ""
    return (
        f"{request}\n\n{earlier}Nobody is there to answer questions. If you are told that the budget is nearly spent "
        f"and you cannot finish, write what is done and what is left in {handoff}, commit if you may, and stop."
    )


def _quoted(text: str) -> str:
    """An argument can hold no null, and only so much."""
    text = text[:_LONGEST_QUOTE].replace("\0", "").encode(errors="replace").decode()
    return "\n".join(f"> {line}" for line in text.splitlines())
