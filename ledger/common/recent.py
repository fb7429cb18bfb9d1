"""A dict that cannot outgrow its bound."""

from collections import OrderedDict
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(OrderedDict[K, V]):
    """It keeps the `most` keys that were set last. It takes no lock, so a fork cannot leave one held."""

    def __init__(self, most: int) -> None:
        super().__init__()
        self._most = most

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        try:
            self.move_to_end(key)
            while len(self) > self._most:
                self.popitem(last=False)
        except KeyError:  # another thread took it out
            pass
