"""What `correct` and `reprice` did, for people."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from ledger.common.money import ZERO, dollars
from ledger.rules.budget.events import Correction
from ledger.views.advice import how_to_price
from ledger.views.answers import Corrected, Repriced, RepricedRun
from ledger.views.descriptions import counted
from ledger.views.tables import Cell, Table
from ledger.views.totals import Total, summed, unknown_if


def corrected_notes(made: Corrected) -> Iterator[str]:
    """Why totals did not move by the plain difference."""
    if made.change == made.cost - made.was:
        return
    if made.counted_by:
        yield f"{made.counted_by} counted this call first, and caps and reports go by that run: correct it there too"
    else:
        yield f"totals change by {_signed(made.change)}, because the agent's own total for the session still stands"


def cost_before(made: Sequence[Correction | RepricedRun]) -> Total:
    """A call that had no price did not cost $0.00."""
    return summed([Total(each.was) + unknown_if(not each.was_known) for each in made])


def repriced_table(made: Repriced) -> Table:
    runs = sorted(made.runs, key=lambda each: -abs(each.change))
    rows: list[list[Cell]] = [[each.run, each.calls, cost_before([each]), each.cost, each.change] for each in runs]
    cost, change = (sum((each[name] for each in runs), ZERO) for name in ("cost", "change"))
    total: list[Cell] = ["Total", _calls(made), cost_before(runs), cost, change]
    return Table("repriced", "", ("run", "calls", "was", "now", "change"), rows, most_shown=20, total=total)


def repriced_notes(made: Repriced, model: str) -> Iterator[str]:
    if not made.matched:
        yield f"No call to {model} is recorded for that time. `runtab report --by model` lists the models."
        return
    calls = _calls(made)
    if calls:
        yield f"{'Would reprice' if made.dry_run else 'Repriced'} {counted(calls, 'call')} to {model}."
    if any(each.change != each.cost - each.was for each in made.runs):
        yield "The change leaves out what another run counted first, and what an agent's own total still shows."
    if same := made.matched - calls - made.unpriced:
        why = "the price is the same, or the cost was stated, corrected or is still under way"
        yield f"Left {counted(same, 'call')} unchanged: {why}."
    if made.unpriced:
        yield f"There is no price for {counted(made.unpriced, 'call')}; {how_to_price(model)}"


def _calls(made: Repriced) -> int:
    return sum(each.calls for each in made.runs)


def _signed(amount: Decimal) -> str:
    return "+" * (amount > 0) + dollars(amount, exact=True)
