"""Which session made each call, where a fork has copied the calls of the session that it came from."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ledger.rules.budget.call_ids import CallId
from ledger.transcripts.parser import Session


class Branch(NamedTuple):
    """`own` are the ids of the calls that this session made itself."""

    name: str
    session: Session
    own: list[CallId]


def branches(sessions: Iterable[Session]) -> list[Branch]:
    """Each fork after the session that it came from."""
    taken: set[str] = set()
    ids: set[str] = set()
    found = []
    for session in sorted(sessions, key=_seniority):
        # A fork that is counted under its parent's id has its own only in its file's name.
        copies = session.id in ids and not taken.isdisjoint(session.calls) and session.own_id is not None
        name = Path(session.path).stem if copies else session.id
        found.append(Branch(name, session, [call_id for call_id in session.calls if call_id not in taken]))
        taken.update(session.calls)
        ids.add(session.id)
    return found


def _seniority(session: Session) -> tuple[bool, list[str]]:
    """Where nothing marks the copy, the session that was first to go its own way is taken for the original."""
    return session.id not in Path(session.path).name, sorted(call.at for call in session.calls.values())
