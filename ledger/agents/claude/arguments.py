"""The arguments of `claude`, read as it reads them: `-cp` is `-c -p`, `-rID` is `-r ID`, and the last value wins."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

_SHORT = {"c": "--continue", "d": "--debug", "n": "--name", "p": "--print", "r": "--resume", "w": "--worktree"}
_SHORT_WITH_A_VALUE = "dnrw"
_TAKE_ANY_TEXT = ("--name", "--system-prompt", "--append-system-prompt")  # even text that starts with a dash


class _Option(NamedTuple):
    name: str
    value: str | None
    span: slice


class Arguments:
    def __init__(self, words: list[str]) -> None:
        self.words = list(words)

    def has(self, *names: str) -> bool:
        return any(option.name in names for option in self._options())

    def value(self, name: str) -> str | None:
        """Only for an option that takes a value."""
        return {option.name: option.value for option in self._options()}.get(name)

    def take(self, name: str) -> str | None:
        """Remove every use of an option that takes a value and has no short form."""
        value = self.value(name)
        for option in reversed(list(self._options())):
            if option.name == name:
                del self.words[option.span]
        return value

    def replace(self, names: tuple[str, ...], flag: str) -> None:
        """Put a flag in the place of these options. A gap would let a list before them take the word after them."""
        for span, group in groupby(reversed(list(self._options())), lambda option: option.span):
            last, *others = group  # `-cp` is two options in one word, and only the last has the value
            if any(option.name in names for option in (last, *others)):
                kept = [option.name for option in others if option.name not in names]
                if last.name not in names:
                    kept += [last.name] if last.value is None else [last.name, last.value]
                self.words[span] = [flag, *kept]

    def _options(self) -> Iterator[_Option]:
        at = 0
        while at < len(self.words) and self.words[at] != "--":
            start, (names, value) = at, _split(self.words[at])
            at += 1
            may_take_the_next = names and value is None and at < len(self.words)
            if may_take_the_next and (names[-1] in _TAKE_ANY_TEXT or not self.words[at].startswith("-")):
                value, at = self.words[at], at + 1
            yield from (_Option(name, value, slice(start, at)) for name in names)


def _split(word: str) -> tuple[list[str], str | None]:
    """The long names of the options in one word, and the value that is joined to the last of them."""
    if word.startswith("--"):
        name, equals, value = word.partition("=")
        return [name], value if equals else None
    names = []
    for at, letter in enumerate(word[1:] if word.startswith("-") else "", 2):
        names.append(_SHORT.get(letter, f"-{letter}"))
        if letter in _SHORT_WITH_A_VALUE:
            return names, word[at:] or None
    return names, None
