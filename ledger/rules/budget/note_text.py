"""The words of a note to the model. They never say how to get more, which the model could then try itself."""

from decimal import Decimal

from ledger.common.money import dollars
from ledger.rules.budget.commands import Check
from ledger.rules.budget.events import Mark
from ledger.rules.budget.limits import LIMITS
from ledger.rules.budget.parts import only_verification_is_left
from ledger.rules.budget.state import Tree

_LAST = "This is the last note: only a few more calls fit."


def note_text(tree: Tree, check: Check, mark: Mark, *, goes_on: bool) -> str:
    """`goes_on` is for one that was told to wrap up."""
    if mark.urgency == "last":
        advice = f"{_LAST} {_how_to_end(tree, check)}"
    elif goes_on:
        advice = "There is more room than at the last note, so go on."
    else:
        advice = _how_to_finish(tree, check) if mark.urgency == "most" else "Go on, with the most important work first."
    return " ".join(filter(None, ["runtab:", _standing(mark), _tasks(tree, check), advice]))


def _standing(mark: Mark) -> str:
    share = int(mark.used * 100 // mark.bound)
    what = f"the limit on {mark.name}" if mark.name in LIMITS else mark.name
    left, bound = (_amount(mark.name, amount) for amount in (mark.left, mark.bound))
    return f"{share}% of {what} is used, and {left} of {bound} is left."


def _amount(name: str, amount: Decimal) -> str:
    if name == "cost" or name not in LIMITS:
        return dollars(amount)
    return f"{int(amount) // 60 if name == 'minutes' else int(amount):,}"


def _tasks(tree: Tree, check: Check) -> str:
    tasks = sum(part.tasks or 0 for part in tree.parts)
    if not tasks or check.subagent or check.stage != "work":
        return ""
    return f"Tasks done: {sum(min(part.done, part.tasks or 0) for part in tree.parts)} of {tasks}."


def _how_to_finish(tree: Tree, check: Check) -> str:
    if check.subagent:
        return "Finish what you have begun, and report soon."
    if check.stage == "verify":
        return "Check what matters most, and give your verdict soon."
    if only_verification_is_left(tree):
        return "Commit your work, and start nothing new."
    return "Finish and commit what you have begun, and start nothing large."


def _how_to_end(tree: Tree, check: Check) -> str:
    if check.subagent:
        return "Wrap up now, and report what you did and what is left."
    if check.stage == "verify":
        return "Give your verdict now, and say what you could not check. Do not pass what you have not checked."
    if only_verification_is_left(tree):
        return "Commit your work now, and stop."
    tick = " In the plan, tick only the tasks that are finished." if tree.plans else ""
    return f"Commit your work now, write down what is left for whoever goes on, and stop.{tick}"
