"""YAML text as plain data that remembers its lines. No tag is ever run, and size and depth are bounded."""

import re
from typing import Any, NamedTuple

import yaml

from ledger.common.text import with_plain_spaces

MOST_NODES = 20_000
DEEPEST = 32

Place = tuple[int | str, ...]
_TAG = "tag:yaml.org,2002:"


class Problem(NamedTuple):
    line: int
    message: str


class Document(NamedTuple):
    data: Any
    lines: dict[Place, int]
    problems: list[Problem]

    def line(self, place: Place) -> int:
        """The line of a value, or of the nearest thing around it that the text has."""
        return self.lines.get(place) or (self.line(place[:-1]) if place else 1)


def parse(text: str) -> Document:
    document = Document(None, {}, [])
    try:
        root = yaml.compose(with_plain_spaces(text), yaml.SafeLoader)
        return document if root is None else document._replace(data=_Builder(document).build(root, ()))
    except yaml.MarkedYAMLError as error:
        problem = Problem(error.problem_mark.line + 1 if error.problem_mark else 1, f"not valid YAML: {error.problem}")
    except yaml.YAMLError as error:
        problem = Problem(1, f"not valid YAML: {str(error).splitlines()[0]}")
    except (RecursionError, OverflowError):
        problem = Problem(1, f"too large: at most {MOST_NODES:,} values and {DEEPEST} levels, with aliases expanded")
    return Document(None, {}, [problem])


class _Builder:
    def __init__(self, document: Document) -> None:
        self.lines, self.problems, self.nodes = document.lines, document.problems, 0

    def build(self, node: yaml.Node, place: Place) -> Any:
        self.nodes += 1
        if self.nodes > MOST_NODES or len(place) > DEEPEST:
            raise OverflowError
        self.lines.setdefault(place, node.start_mark.line + 1)
        if not node.tag.startswith(_TAG) or node.tag.startswith(f"{_TAG}python"):
            self.problems.append(Problem(node.start_mark.line + 1, f"the tag {node.tag} is not supported"))
        if isinstance(node, yaml.ScalarNode) and re.search("[\ud800-\udfff]", node.value):
            self.problems.append(
                Problem(node.start_mark.line + 1, "an escape gives half a character; write the character")
            )
            return ""
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, (*place, number)) for number, item in enumerate(node.value)]
        return self.mapping(node, place) if isinstance(node, yaml.MappingNode) else _scalar(node)

    def mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                self.problems.append(Problem(line, "a key must be plain text"))
            elif key.value == "<<" and isinstance(value, yaml.MappingNode):
                merged = self.build(value, (*place, key.value)) | merged
            elif key.value in own:
                self.problems.append(Problem(line, f"the key {key.value!r} is repeated"))
            else:
                self.lines[*place, key.value] = line
                own[key.value] = self.build(value, (*place, key.value))
        return merged | own


def _scalar(node: yaml.Node) -> Any:
    # Only plain decimal numbers are numbers: YAML 1.1 would read 010 as 8 and 1:30 as 90.
    kind, text = node.tag.removeprefix(_TAG), node.value
    if kind == "int" and re.fullmatch(r"[-+]?[0-9][0-9_]{0,30}", text):
        return int(text.replace("_", ""))
    if kind == "float" and re.fullmatch(r"[-+]?[0-9]{0,5}\.[0-9]{1,9}", text):
        return float(text)
    if kind == "bool":
        return text.lower() in ("true", "yes", "on")
    return None if kind == "null" else text
