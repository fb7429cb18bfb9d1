"""How people and their tools write a task or a criterion in a line of Markdown."""

import re
from typing import NamedTuple

_TICKS = "xX✓✔✅☑"
# Any sign in a box, such as `[~]` or `[-]`, is a task under way. Kiro puts a star after an optional task's box.
_BOX = re.compile(r"(~~|\*\*)?\\?\[ ?([xX]|[^\w\]\\]\ufe0f?|) ?\\?\](?![(\[])(\\?\*(?=[\s\d]))?\s*")
_TASK_ID = re.compile(r"(?:(?:task|story) #?|us-|t-?(?=\d\d))\d+(?:\.\d+)*")
_STEP = re.compile(r"step \d")
_TASKS_TITLE = re.compile(r"(?:[\d.]+ )?(?:implementation |remaining )?(?:tasks|steps|to-?do)\b")
_CRITERIA_TITLE = re.compile(
    r"(?:[\d.]+ )?(?:(?:phase|story|task) [\d.]+ )?"
    r"(?:(?:acceptance|success|exit|completion|done|verification|validation|review|quality|release|test|testing"
    r"|functional|non-functional|technical|performance|overall|final|active|and|&|/) )*"
    r"(?:criteria|criterion|acceptance scenarios)(?: checklist| for .*)?"
)
_WORK_TITLE = re.compile(
    r"(?:[\d.]+ )?(?:(?:proposed|planned|required|detailed|key|code|file|implementation|execution) )*"
    r"(?:changes|steps|tasks|phases|milestones|implementation|approach|plan|plan of work|files to (?:change|modify))"
    r"(?: required| needed| to make| details)?"
)
_NUMBERED = re.compile(r"(?:\d{1,3}[a-z]?[.):]|(?:phase|milestone|part|change) \d+\b\S*)(?: |$)")
_CHECKS_TITLE = re.compile(
    r"(?:[\d.]+ )?(?:(?:end-to-end|manual|final|testing|and|&|/) )*"
    r"(?:verification|validation|acceptance|how to verify|test plan|definition of done)"
    r"(?: (?:and|&|/) (?:acceptance|testing|verification|validation)| plan| steps)?"
)
_CRITERION_ID = re.compile(r"(?:ac|sc)[ #-]{0,2}\d")
_MARKED_DONE = re.compile(rf"\[[{_TICKS}]\]|[✓✔✅☑]|[(\[](?i:done|completed?)[)\]]|[-–—:] (?:DONE|COMPLETED?)$")
_LOOKS_LIKE_A_TASK = re.compile(
    r"^[\s>#*+•–\\~_\d.)-]*(?:\[ ?[^\w\]]? ?\](?![(\[])|\[x\](?!\()|[☐☑☒⬜]|(?:task \d+[\d.]*|t\d{3})[:*. ])"
    r"|\| ?(?:\[[ x]\]|[☐⬜]|t\d{3} ?\|)|type=.checkbox|<!-- ?[-*+] \[.\]",
    re.IGNORECASE,
)


class Box(NamedTuple):
    ticked: bool
    optional: bool
    label: str


def box_of(text: str) -> Box | None:
    if not (box := _BOX.match(text)):
        return None
    return Box(bool(box[2]) and box[2][0] in _TICKS, bool(box[3]), (box[1] or "") + text[box.end() :])


def task_id(text: str) -> str | None:
    """Such as "task 2", "t014" or "us-003"."""
    found = _TASK_ID.match(_words(text))
    return found[0] if found else None


def is_named_as_work(text: str) -> bool:
    return bool(task_id(text) or _STEP.match(_words(text)))


def is_tasks_title(text: str) -> bool:
    return bool(_TASKS_TITLE.match(_words(text)))


def is_work_title(text: str) -> bool:
    """Such as "Changes", under which an agent numbers what it will do."""
    return bool(_WORK_TITLE.fullmatch(_first_part(text)))


def is_step(title: str, *, under_work: bool) -> bool:
    """Any document may number its headings, so a number alone makes no step."""
    words = _words(title).removeprefix("(done) ")
    return bool(_STEP.match(words) or (under_work and _NUMBERED.match(words)))


def is_checks_title(text: str) -> bool:
    """Such as "Verification", which agents write in place of "Acceptance criteria"."""
    return bool(_CHECKS_TITLE.fullmatch(_first_part(text)))


def is_progress_title(text: str) -> bool:
    return _first_part(text) in ("progress", "checklist", "status") or is_tasks_title(text)


def names_a_plan(title: str) -> bool:
    return "plan" in re.findall(r"\w+", _words(title))


def is_criteria_title(text: str) -> bool:
    """A title that only has the word, as in "Filter by search criteria", is not one."""
    return any(_CRITERIA_TITLE.fullmatch(part.strip(" .")) for part in re.split(r"[:(),—]| - ", _words(text)))


def is_criteria_label(line: str) -> bool:
    """A line such as `**Acceptance Scenarios**:`, which stands for a heading."""
    return line.rstrip().endswith((":", "*", "_")) and is_criteria_title(line)


def has_criterion_id(text: str) -> bool:
    return bool(_CRITERION_ID.match(_words(text)))


def is_scenario(text: str) -> bool:
    return _words(text).startswith("given ")


def is_struck(text: str) -> bool:
    return text.lstrip("*_").startswith(("~~", "<del>", "<s>")) or text.rstrip("*_.").endswith("~~")


def is_marked_done(heading: str) -> bool:
    return bool(_MARKED_DONE.search(heading))


def looks_like_a_task(line: str) -> bool:
    return bool(_LOOKS_LIKE_A_TASK.search(" ".join(line[:500].split())))


def _first_part(title: str) -> str:
    return re.split(r"[:(—]| - ", _words(title))[0].strip(" .")


def _words(text: str) -> str:
    """The start of the text in lower case, without a box, emphasis or emoji."""
    return " ".join(re.sub(r"\[[xX]\]|[^\w\s:(),.&/#—-]|_", "", text[:200].replace("\N{EN DASH}", "-")).lower().split())
