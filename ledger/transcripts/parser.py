"""What is kept of a transcript file: ids, models and counts. Never a prompt, an answer or a tool's text."""

from abc import abstractmethod
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ledger.providers.usage import name_of
from ledger.rules.budget.call_ids import CallId
from ledger.rules.budget.calls import ObservedCall

Calls = dict[CallId, ObservedCall]


def add_call(calls: Calls, call_id: CallId, new: ObservedCall) -> None:
    old = calls.get(call_id)
    if old is not None:
        tokens = old.tokens.at_least(new.tokens)
        mode, us_only = old.mode or new.mode, old.us_only or new.us_only
        new = ObservedCall(old.model, old.at, tokens, mode, us_only, new.details or old.details, old.subagent)
    calls[call_id] = new


def made_by(subagent: str | None, calls: Calls) -> Calls:
    """The calls of a subagent's own file."""
    name = name_of(subagent)
    return {key: replace(call, subagent=call.subagent or name) for key, call in calls.items()} if name else calls


def named(types: Iterable[tuple[object, object]]) -> dict[str, str]:
    """Of subagents' ids and types, the pairs that are fit to record."""
    return {subagent: kind for each in types if (subagent := name_of(each[0])) and (kind := name_of(each[1]))}


class Parser(Struct, tag=True):
    """One format's parser, with what it has taken from one file so far."""

    @staticmethod
    @abstractmethod
    def recognises(line: dict[str, Any]) -> bool: ...

    @abstractmethod
    def take(self, line: bytes) -> None:
        """Note one line, or raise `ValueError` or a msgspec error if it is unreadable."""

    def mark_as_new(self, call_ids: Iterable[CallId]) -> bool:
        """A reader of `only_new` calls needs these, and those taken from now on. False if it always gets them all."""
        return False


class FillableGap(NamedTuple):
    """A gap that the gateway could fill: so many whole calls, or the true counts of some that are logged."""

    key: tuple[str, str]  # as in `Gap.key`
    calls: int = 0
    counts_of: tuple[CallId, ...] = ()


class Session(NamedTuple):
    """A session with its subagents. `total` is the agent's own figure for all its calls but those `after_total`."""

    id: str
    calls: Calls
    total: Decimal | None = None
    after_total: frozenset[CallId] = frozenset()
    agent: str = ""
    project: str | None = None  # its working folder
    path: str = ""
    own_id: str | None = None  # a fork's `id` is that of the session that it copied
    fillable: tuple[FillableGap, ...] = ()
    unanswered: Calls = {}  # requests, each with the most output that it allowed
    unsplit: Calls = {}  # those of its calls whose input may have cache writes in it
    subagents: dict[str, str] = {}  # the type of each, by its id, where the files say

    @property
    def may_be_filled(self) -> bool:
        """Whether it leaves out anything that the gateway could have seen."""
        return bool(self.fillable or self.unanswered or self.unsplit)

    @property
    def has_ended(self) -> bool:
        """An agent writes its total as it exits."""
        return self.total is not None and not self.after_total
