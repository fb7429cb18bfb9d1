"""What the gateway has already settled of a transcript: its calls, under the provider's ids, and the gaps they fill."""

from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from ledger.agents.registry import matching_of
from ledger.rules.budget.call_ids import CallId, Pair, billed_with, pairs_among, search_of
from ledger.rules.budget.calls import Call, CallIndex, ObservedCall, Price, RecordedCall, Tokens
from ledger.transcripts.parser import FillableGap, Session

if TYPE_CHECKING:
    from ledger.rules.budget.state import Tree

_SEARCH = Tokens(web_searches=1)  # a transcript may log each as a call of its own


class Pairs:
    def __init__(self, index: CallIndex) -> None:
        self._index = index
        self.new: list[Call] = []

    @cached_property
    def _settled(self) -> dict[CallId, RecordedCall]:
        entries = self._index.entries.items() if self._index.has_stated else ()
        return {CallId(key): entry for key, entry in entries if entry.stated is not None}

    @cached_property
    def _by_logged_id(self) -> dict[CallId, CallId]:
        return _recorded_pairs(self._index) if self._settled else {}

    def has(self, call_id: CallId) -> bool:
        return billed_with(call_id) in self._by_logged_id or call_id in self._settled

    def without_settled(self, session: Session) -> Session:
        """The session less the calls that have a pair, whether from earlier or from now."""
        if not matching_of(session.agent).by_counts or not self._settled:
            return session
        free = defaultdict(list)
        for key, tokens, entry in self._free(session):
            free[tokens].append((key, entry))
        for call_id, seen in session.calls.items():
            if call_id in self._index.entries or self.has(call_id) or billed_with(call_id) != call_id:
                continue
            if pair := next((pair for pair in free[seen.tokens] if _could_be(pair[1], seen)), None):
                free[seen.tokens].remove(pair)
                self._by_logged_id[call_id] = pair[0]
                both = Pair(pair[0], call_id).id
                self.new.append(Call(both, session.id, pair[1].model, Tokens(), Price(), subagent=seen.subagent))
        return _without(session, self._by_logged_id)

    def unlogged(self, session: Session) -> list[CallId]:
        """The session's settled calls that it does not show."""
        return [key for key, tokens, _ in self._free(session) if tokens.total and key not in session.calls]

    def _free(self, session: Session) -> Iterator[tuple[CallId, Tokens, RecordedCall]]:
        taken, names = set(self._by_logged_id.values()), matching_of(session.agent).session_names(session)
        for key, entry in self._settled.items():
            if entry.session in names:
                parts = {search_of(key, number + 1): _SEARCH for number in range(min(entry.tokens.web_searches, 999))}
                parts[key] = entry.tokens._replace(web_searches=0)
                yield from ((name, tokens, entry) for name, tokens in parts.items() if name not in taken)


def without_pairs(index: CallIndex, session: Session) -> Session:
    """The session less the calls whose pairs are in the index."""
    return _without(session, _recorded_pairs(index)) if matching_of(session.agent).by_counts else session


def _recorded_pairs(index: CallIndex) -> dict[CallId, CallId]:
    return {pair.logged: pair.settled for pair in pairs_among(index.entries)}


def _without(session: Session, call_ids: Container[CallId]) -> Session:
    calls = {key: seen for key, seen in session.calls.items() if billed_with(key) not in call_ids}
    return session._replace(calls=calls)


def _could_be(settled: RecordedCall, seen: ObservedCall) -> bool:
    """A transcript names the model that was asked for, which may be an alias. Only its family is certain."""
    return bool(settled.session) or settled.model.partition("-")[0] == seen.model.partition("-")[0]


def beyond_the_gateway(found: list[Session], tree: "Tree") -> tuple[list[Session], set[tuple[str, str]]]:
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
