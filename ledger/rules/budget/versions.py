"""The versions of the rules. Each event names the one that decided it, and replay decides it again by that one.

To change a rule, add a switch to `Rules`, turn it on in a new version, and test the switch where the rule is written.
The words of a message are no part of a version: replay compares events `without_wording`.
"""

from msgspec import Struct
from msgspec.structs import replace

from ledger.rules.budget import events as e
from ledger.rules.budget.commands import Command, Raise


class Rules(Struct, frozen=True):
    version: int
    itemises: bool = False  # each call's charge is recorded with its time, and so are the sessions' costs
    totals_restart: bool = False  # a total that is lower than the one before has begun again from zero
    unpriced_tokens_are_unknown: bool = False  # where a priced spend has more tokens in all than its kinds add up to
    ranges: bool = False  # an unknown cost has a margin, and the gateway's stays reserved
    gateway_prevails: bool = False  # no client's report moves or lowers a call that the gateway saw
    own_ids_stay_home: bool = False  # across trees, a spend's id names one call only if it has a provider's form
    imports_count_once: bool = False  # a cap's opening counts a call once, though neither tree cites the other
    close_ends_holds: bool = False
    bounds_labels: bool = False
    opens_with_recent_trees: bool = False  # a cap's opening has no trace of trees that have long been quiet
    holds_fit_the_floor: bool = False  # no hold is given money that an unknown cost has certainly taken
    posts_less: bool = False  # a check that has no estimate, and changes no cap, is not posted


_1 = Rules(1)
_2 = replace(_1, version=2, itemises=True, totals_restart=True, unpriced_tokens_are_unknown=True)
_3 = replace(
    _2,
    version=3,
    ranges=True,
    gateway_prevails=True,
    own_ids_stay_home=True,
    imports_count_once=True,
    close_ends_holds=True,
    bounds_labels=True,
    opens_with_recent_trees=True,
    holds_fit_the_floor=True,
    posts_less=True,
)
VERSIONS = {rules.version: rules for rules in (_1, _2, _3)}
CURRENT = VERSIONS[max(VERSIONS)]


def without_wording(event: e.Event, command: Command) -> e.Event:
    """The event less the words that runtab chose. Those of a person or a policy are facts, and stay."""
    if isinstance(event, e.LimitRaised) and not isinstance(command, Raise):
        return event.model_copy(update={"reason": ""})
    if isinstance(event, e.CheckDecided):
        hits = [hit._replace(message="") if hit.values is None else hit for hit in event.hits]
        return event.model_copy(update={"hits": tuple(hits), "note": event.note and event.note._replace(text="")})
    if isinstance(event, e.TranscriptRead):
        given = {gap.text for gap in event.inputs.gaps}
        return event.model_copy(update={"gaps": tuple(gap if gap in given else "" for gap in event.gaps)})
    return event
