"""The gaps of a transcript that the gateway has filled."""

from ledger.agents.registry import matching_of
from ledger.metering.settled import Pairs
from ledger.rules.budget.state import Tree
from ledger.transcripts.parser import FillableGap, Session


def beyond_the_gateway(found: list[Session], tree: Tree) -> tuple[list[Session], set[tuple[str, str]]]:
    """The sessions without what the gateway has or is about to settle, and the keys of those gaps.

    Once the tree has a settled call, a session that `may_be_filled` must come with all its calls.
    """
    holds = (hold for hold in tree.holds.live.values() if hold.is_relayed and not hold.has_expired(tree.at))
    in_flight = any(holds) and any(matching_of(session.agent).logs_searches_early for session in found)
    if not (in_flight or (tree.calls.has_stated and any(session.may_be_filled for session in found))):
        return found, set()
    pairs, covered, standing, sessions = Pairs(tree.calls), set[tuple[str, str]](), set[tuple[str, str]](), []
    for session in found:
        pairs.without_settled(session)
        unsettled = {key: call for key, call in session.calls.items() if not pairs.has(key)}
        is_through = not any(call.tokens.total for call in unsettled.values())
        if is_through and in_flight and matching_of(session.agent).logs_searches_early:
            # A search is logged while its answer still streams, and will be settled with that answer.
            session = session._replace(calls={key: session.calls[key] for key in session.calls if key not in unsettled})
        if not tree.calls.has_stated:  # so nothing is filled yet
            sessions.append(session)
            continue
        spare = len(pairs.unlogged(session)) if is_through and session.calls else 0
        for gap in session.fillable:
            (covered if _is_filled(gap, session, pairs, spare) else standing).add(gap.key)
        if is_through and session.calls:  # the gateway has accounted for each request, however it ended
            session = session._replace(unanswered={})
        sessions.append(
            session._replace(unsplit={key: call for key, call in session.unsplit.items() if key in unsettled})
        )
    return sessions, covered - standing


def _is_filled(gap: FillableGap, session: Session, pairs: Pairs, spare: int) -> bool:
    """`spare` are the further calls that the gateway has of a session which is known to have gone through it."""
    if gap.counts_of:
        return all(map(pairs.has, gap.counts_of))
    return spare >= sum(each.calls for each in session.fillable)
