"""The calls of a transcript that the gateway has already settled, under the provider's ids.

The calls of an agent that does not log those ids are paired by their counts.
"""

from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cached_property

from ledger.agents.registry import matching_of
from ledger.rules.budget.call_ids import CallId, Pair, pairs_among, search_of
from ledger.rules.budget.calls import Call, CallIndex, ObservedCall, Price, RecordedCall, Tokens
from ledger.transcripts.parser import Session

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
        return call_id in self._by_logged_id or call_id in self._settled

    def without_settled(self, session: Session) -> Session:
        """The session less the calls that have a pair, whether from earlier or from now."""
        if not matching_of(session.agent).by_counts or not self._settled:
            return session
        free = defaultdict(list)
        for key, tokens, entry in self._free(session):
            free[tokens].append((key, entry))
        for call_id, seen in session.calls.items():
            if call_id in self._index.entries or self.has(call_id):
                continue
            if pair := next((pair for pair in free[seen.tokens] if _could_be(pair[1], seen)), None):
                free[seen.tokens].remove(pair)
                self._by_logged_id[call_id] = pair[0]
                self.new.append(Call(Pair(pair[0], call_id).id, session.id, pair[1].model, Tokens(), Price()))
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
    return session._replace(calls={key: seen for key, seen in session.calls.items() if key not in call_ids})


def _could_be(settled: RecordedCall, seen: ObservedCall) -> bool:
    """A transcript names the model that was asked for, which may be an alias. Only its family is certain."""
    return bool(settled.session) or settled.model.partition("-")[0] == seen.model.partition("-")[0]
