"""How the service commits a run's commands: slow work first, in the caller's thread, and then one queue for all."""

from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import accumulate, islice
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from starlette.concurrency import run_in_threadpool

from ledger.common.errors import Damaged, InDoubt, InvalidInput, Refused, RuntabError, StoreError, TooNew, Unauthorized
from ledger.engine.boundary import Request
from ledger.engine.committer import Gathered
from ledger.engine.local import LocalBackend
from ledger.engine.requests import is_safe_to_repeat
from ledger.rules.budget.commands import Start
from ledger.service.groups import GroupQueue
from ledger.store.log import StoredLog
from ledger.views.answers import Receipt

Results = list[Receipt | RuntabError]

_BEFORE_THE_COMMIT = Damaged, TooNew, Unauthorized, InvalidInput, Refused


class _Submission(NamedTuple):
    """A small one is gathered when its turn comes, which saves it a trip to a thread."""

    requests: Sequence[Request]
    gathered: Sequence[Gathered] | None
    queued: float


class GroupCommitBackend(LocalBackend):
    """Clients that wait at the same time share a commit, and each submission ends as it would alone."""

    def __init__(self, log: StoredLog, project: Path, clock: Callable[[], datetime]) -> None:
        super().__init__(log, project, clock)
        self._queue = GroupQueue(self._commit_in_time)

    def submit(self, requests: Sequence[Request], *, small: bool = False) -> Results:
        """It blocks. Unless it is small it has a commit to itself, so that small ones can pass it."""
        submission = _Submission(requests, self.committer.gather(requests), monotonic())
        return self._queue.wait(submission, alone=not small or _has_a_start(requests))

    async def submit_small(self, requests: Sequence[Request]) -> Results:
        if _has_a_start(requests):
            return await run_in_threadpool(self.submit, requests)
        return await self._queue(_Submission(requests, None, monotonic()))

    def _commit_in_time(self, group: Sequence[_Submission]) -> list[Results | Exception]:
        """Behind a store that hangs, each would otherwise wait out the timeouts of all those before it."""
        timeout = self.log.database.timeout
        if monotonic() - group[-1].queued > timeout:
            raise StoreError(f"other commands kept the ledger for over {timeout:g} s; nothing was recorded")
        return self._commit_together(group)

    def _commit_together(self, group: Sequence[_Submission]) -> list[Results | Exception]:
        """If one spoils the commit, each half is tried by itself."""
        try:
            small = [each for one in group if not one.gathered for each in one.requests]
            late = iter(self.committer.gather(small) if small else ())
            gathered = [each for one in group for each in one.gathered or islice(late, len(one.requests))]
            results = iter(self.committer.commit(gathered))
        except InDoubt as doubt:
            counts = [len(one.requests) for one in group]
            return list(map(doubt.part, accumulate(counts, initial=0), counts))
        except Exception as error:
            if len(group) == 1 or not _worth_splitting(error, group):
                return [error] * len(group)
            half = len(group) // 2
            return self._commit_together(group[:half]) + self._commit_together(group[half:])
        return [list(islice(results, len(one.requests))) for one in group]


def _has_a_start(requests: Sequence[Request]) -> bool:
    """A start is slow, and only its commit makes the name known to the next one that wants it."""
    return any(isinstance(request.command, Start) for request in requests)


def _worth_splitting(error: Exception, group: Sequence[_Submission]) -> bool:
    if isinstance(error, RuntabError):  # the others are the store's own failures, which are the same for everyone
        return isinstance(error, _BEFORE_THE_COMMIT)
    # It may have come after the commit.
    return all(is_safe_to_repeat(request.command) for one in group for request in one.requests)
