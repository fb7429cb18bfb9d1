"""The calls of a transcript that the gateway has already settled, under the provider's ids.

Claude Code logs those ids. Codex and Gemini CLI do not, so their calls are paired by their counts. A pair goes into
the index as a call of no cost, named `SETTLED ID = LOGGED ID`, so that neither is ever paired again.
"""

from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cached_property

from ledger.rules.budget.calls import Call, CallIndex, ObservedCall, Price, RecordedCall, Tokens
from ledger.transcripts.parser import Session

_IS = " = "
_SEARCH = Tokens(web_searches=1)  # Codex logs each as a call of its own
_BY_COUNTS = "codex", "gemini"


class Pairs:
    def __init__(self, index: CallIndex) -> None:
        self._index = index
        self.new: list[Call] = []

    @cached_property
    def _settled(self) -> dict[str, RecordedCall]:
        entries = self._index.entries.items() if self._index.has_stated else ()
        return {key: entry for key, entry in entries if entry.stated is not None}

    @cached_property
    def _by_logged_id(self) -> dict[str, str]:
        return _recorded_pairs(self._index) if self._settled else {}

    def has(self, call_id: str) -> bool:
        return call_id in self._by_logged_id or call_id in self._settled

    def without_settled(self, session: Session) -> Session:
        """The session less the calls that have a pair, whether from earlier or from now."""
        if session.agent not in _BY_COUNTS or not self._settled:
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
                self.new.append(Call(f"{pair[0]}{_IS}{call_id}", session.id, pair[1].model, Tokens(), Price()))
        return _without(session, self._by_logged_id)

    def unlogged(self, session: Session) -> list[str]:
        """The session's settled calls that it does not show."""
        return [key for key, tokens, _ in self._free(session) if tokens.total and key not in session.calls]

    def _free(self, session: Session) -> Iterator[tuple[str, Tokens, RecordedCall]]:
        taken, names = set(self._by_logged_id.values()), _names_of(session)
        for key, entry in self._settled.items():
            if entry.session in names:
                parts = {f"{key}/search/{number + 1}": _SEARCH for number in range(min(entry.tokens.web_searches, 999))}
                parts[key] = entry.tokens._replace(web_searches=0)
                yield from ((name, tokens, entry) for name, tokens in parts.items() if name not in taken)


def without_pairs(index: CallIndex, session: Session) -> Session:
    """The session less the calls whose pairs are in the index."""
    return _without(session, _recorded_pairs(index)) if session.agent in _BY_COUNTS else session


def _recorded_pairs(index: CallIndex) -> dict[str, str]:
    notes = (key.rpartition(_IS) for key in index.entries if _IS in key)
    return {logged: settled for settled, _, logged in notes}


def _without(session: Session, call_ids: Container[str]) -> Session:
    return session._replace(calls={key: seen for key, seen in session.calls.items() if key not in call_ids})


def _names_of(session: Session) -> set[str | None]:
    """What the gateway may have been told that the session is called."""
    if session.agent == "gemini":
        return {session.id, ""}  # it is told nothing
    if session.agent == "codex":
        return {session.id, *(call_id.partition("/")[0] for call_id in session.calls)}
    return {session.id, session.own_id}


def _could_be(settled: RecordedCall, seen: ObservedCall) -> bool:
    """A transcript names the model that was asked for, which may be an alias. Only its family is certain."""
    return bool(settled.session) or settled.model.partition("-")[0] == seen.model.partition("-")[0]
