"""A mapping that is never changed in place, and is cheap to add to however large it is."""

from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from itertools import chain, islice
from math import isqrt
from typing import Generic, TypeVar

from msgspec import Struct

V = TypeVar("V")


class Layered(Struct, Generic[V], frozen=True):
    """Each version copies only `newer`, and shares `older`. Unlike a hash trie, it keeps the order of insertion."""

    older: dict[str, V] = {}
    newer: dict[str, V] = {}

    def __or__(self, more: Mapping[str, V]) -> "Layered[V]":
        if not more:
            return self
        newer = {**self.newer, **more}
        if len(newer) > 2 * isqrt(len(self.older)):  # the size at which the two kinds of copy cost least
            return Layered(self.older | newer)
        return Layered(self.older, newer)

    def without(self, key: str) -> "Layered[V]":
        if key not in self:
            return self
        rest = self.older | self.newer
        del rest[key]
        return Layered(rest)

    def latest(self, count: int) -> list[str]:
        """The keys that were added last, newest first."""
        added = (key for key in reversed(self.newer) if key not in self.older)
        return list(islice(chain(added, reversed(self.older)), count))

    def get(self, key: str) -> V | None:
        return self.newer[key] if key in self.newer else self.older.get(key)

    def __getitem__(self, key: str) -> V:
        return self.newer[key] if key in self.newer else self.older[key]

    def __contains__(self, key: object) -> bool:
        return key in self.older or key in self.newer

    def __len__(self) -> int:
        return len(self.older) + sum(key not in self.older for key in self.newer)

    def __bool__(self) -> bool:
        return bool(self.older or self.newer)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def keys(self) -> KeysView[str]:
        return (self.older | self.newer).keys()

    def values(self) -> ValuesView[V]:
        return (self.older | self.newer).values()

    def items(self) -> ItemsView[str, V]:
        return (self.older | self.newer).items()
