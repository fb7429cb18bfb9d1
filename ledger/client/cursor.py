"""What the ledger has told this machine of a tree: what is attached to it, and which calls it has.

It only saves work. The ledger checks the cursor at every command, and one that is lost or stale is sent anew.
"""

from collections.abc import Sequence
from contextlib import suppress
from threading import Lock
from typing import TYPE_CHECKING

from msgspec import MsgspecError, Struct, msgpack

from ledger.common.recent import Recent
from ledger.engine.boundary import Attachment, Cursor, Observation, Update
from ledger.system.environment import cache_folder
from ledger.system.side_files import SideFiles
from ledger.views.summary import Followed

if TYPE_CHECKING:
    from ledger.client.observer import Observer
    from ledger.transcripts.parser import Session

MOST_TREES, MOST_RUNS = 64, 4096
MOST_UNSAVED = 200  # calls, which a new process may send again


class Known(Struct):
    """A tree as of the event `seq`. `calls` has each session's, with a hash of their counts."""

    seq: int = 0
    hash: str = ""
    has_stated: bool = False
    plans: list[Followed] = []
    transcripts: dict[tuple[str, str], Attachment] = {}  # by host and path
    calls: dict[str, dict[str, int]] = {}  # the hash is inverted where another session pays for the call

    def cursor(self, machine: str | None) -> Cursor:
        return Cursor(self.seq, self.hash, self.has_stated, machine, [plan.source for plan in self.plans])

    def past_the_cursor(self, session: "Session") -> "Session":
        """An agent's total can be judged only with the calls that came after it, and those of other sessions."""
        has, has_total = self.calls.get(session.id, {}), session.total is not None
        calls = {
            key: call
            for key, call in session.calls.items()
            if ((was := has.get(key)) != (mark := hash(call.tokens)) and (has_total or was != ~mark))
            or key in session.after_total
        }
        return session._replace(calls=calls)

    def note_calls(self, looks: Sequence[Observation], update: Update) -> int:
        """Answers how many were new."""
        new = 0
        for seen, answer in zip(looks, update.looks, strict=False):
            again, borrowed = set(answer.again), set(answer.borrowed)
            for session in seen.sessions:
                has = self.calls.setdefault(session.id, {})
                for key, call in session.calls.items():
                    if key not in again:
                        new += key not in has
                        has[key] = ~hash(call.tokens) if key in borrowed else hash(call.tokens)
        return new


class Tracked:
    """One tree, in this process. Hold `lock` to use it."""

    def __init__(self, name: str, known: Known) -> None:
        self.name, self.known, self.lock = name, known, Lock()
        self.observer: Observer | None = None
        self.unsaved = MOST_UNSAVED  # a process may send only one command


class Cursors:
    """There is a side file for each tree that has an attachment, and one for each child, which names its tree."""

    def __init__(self, store: str) -> None:
        self._store, self._files = store, SideFiles(cache_folder() / "cursors", days=30)
        self._trees: Recent[str, Tracked] = Recent(MOST_TREES)
        self._lineages: Recent[str, list[str]] = Recent(MOST_RUNS)

    def lineage(self, run: str) -> list[str]:
        if (names := self._lineages.get(run)) is None:
            saved = self._files.get(self._key("run", run))
            names = self._lineages[run] = saved.decode().split("\n") if saved else [run]
        return names

    def of(self, run: str) -> Tracked:
        return self._tree(self.lineage(run)[-1])

    def take(self, tracked: Tracked, update: Update, looks: Sequence[Observation]) -> None:
        """`looks` are those that went with the cursor of `tracked`."""
        run, root = update.lineage[0], update.lineage[-1]
        if update.lineage != self.lineage(run):
            self._lineages[run] = update.lineage
            self._files.put(self._key("run", run), "\n".join(update.lineage).encode())
        if root != tracked.name and self._tree(root).known.seq:
            return  # the next command takes the cursor that another run of the tree has left
        if root != tracked.name or (tracked.known.seq and not update.since):
            tracked = self._trees[root] = Tracked(root, Known())
        with tracked.lock:
            if update.seq >= tracked.known.seq:  # else another thread's answer has overtaken it
                self._move(tracked, update, looks)

    def _move(self, tracked: Tracked, update: Update, looks: Sequence[Observation]) -> None:
        known, changed = tracked.known, {(each.host, each.path): each for each in update.transcripts}
        if known.has_stated != update.has_stated:
            tracked.observer = None  # the gateway may fill gaps, and that takes all of a session's calls
        is_news = not update.since or known.has_stated != update.has_stated or known.plans != update.plans
        is_news = is_news or any(known.transcripts.get(key) != each for key, each in changed.items())
        known.seq, known.hash, known.has_stated, known.plans = update.seq, update.hash, update.has_stated, update.plans
        known.transcripts |= changed
        tracked.unsaved += (new := known.note_calls(looks, update))
        if tracked.observer:
            tracked.observer.take(update, looks)
        if is_news or (new and tracked.unsaved >= MOST_UNSAVED):
            self._files.put(self._key("tree", tracked.name), msgpack.encode(known))
            tracked.unsaved = 0

    def _tree(self, root: str) -> Tracked:
        if not (tracked := self._trees.get(root)) or tracked.known.seq:  # only one with attachments is dear to lose
            tracked = self._trees[root] = tracked or Tracked(root, self._load(root))
        return tracked

    def _load(self, root: str) -> Known:
        with suppress(MsgspecError):  # there is none, or another release wrote it
            return msgpack.decode(self._files.get(self._key("tree", root)) or b"", type=Known)
        return Known()

    def _key(self, kind: str, name: str) -> str:
        return f"{self._store}\n{kind}\n{name}"
