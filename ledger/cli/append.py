"""`runtab append`: the same commands as JSON Lines, for a runner in any language."""

import io
import json
import os
import sys
from collections.abc import Iterator
from decimal import Decimal
from itertools import groupby
from typing import Any, cast

import click

from ledger.budget import commands as c
from ledger.caps.commands import CAP_COMMANDS, CapCommand, ListCaps
from ledger.cli.common import command, open_client
from ledger.common.errors import InvalidInput, RuntabError, did_you_mean
from ledger.engine.client import Client
from ledger.views.answers import View

LONGEST_LINE = 1024 * 1024
_CHUNK = 32 * 1024  # the spends in one chunk share a commit, so this also bounds how long the lock is held

Request = c.Command | c.StatusQuery | CapCommand | ListCaps
_OPS: dict[str, type[Request]] = {**c.COMMANDS, c.StatusQuery.op: c.StatusQuery, **CAP_COMMANDS, ListCaps.op: ListCaps}


@command("append")
@click.argument("file", type=click.File("rb"), default="-")
def append(file: io.BufferedReader) -> None:
    """Run commands given as JSON Lines, and answer each on one line as soon as it is durable.

    The keys are op, run (or a cap's name) and the option names with underscores. Exits 1 if any line was not ok.

    \b
      echo '{"op": "spend", "run": "r1", "cost": "0.40"}' | runtab append
    """
    client, all_ok = open_client(), True
    for lines in _arrivals(file):
        for answers in _answers(client, [_parse(line) for line in lines]):
            all_ok = all_ok and not any(isinstance(answer, RuntabError) for answer in answers)
            sys.stdout.buffer.write(b"\n".join(map(_encode, answers)) + b"\n")
            sys.stdout.buffer.flush()
    click.get_current_context().exit(0 if all_ok else 1)


def _arrivals(file: io.BufferedReader) -> Iterator[list[bytes]]:
    """The whole lines that have come so far, never waiting for more. An overlong one is cut, to be refused."""
    rest = b""
    while chunk := file.read1(_CHUNK):
        *lines, rest = (rest + chunk).split(b"\n")
        rest = rest[: LONGEST_LINE + 1]
        yield _not_blank(lines)
    yield _not_blank([rest])


def _not_blank(lines: list[bytes]) -> list[bytes]:
    return [text for line in lines if (text := line.removeprefix(b"\xef\xbb\xbf")).strip()]


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a key is repeated")
    return fields


_JSON = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=_no_repeats)


def _parse(line: bytes) -> Request | RuntabError:
    if len(line) > LONGEST_LINE:
        return InvalidInput(f"a line is at most {LONGEST_LINE // 1024:,} KiB")
    try:
        fields = _JSON.decode(line.decode())
    except (ValueError, ArithmeticError, RecursionError) as error:
        return InvalidInput(f"the line is not valid JSON in UTF-8: {error}")
    if not isinstance(fields, dict):
        return InvalidInput('a line is one JSON object, such as {"op": "status", "run": "r1"}')
    op = str(fields.pop("op", ""))
    if op not in _OPS:
        return InvalidInput(f"unknown op {op[:40]!r}" + (did_you_mean(op, _OPS) or f"; one of {', '.join(_OPS)}"))
    if "run" not in fields and "run" in _OPS[op].model_fields and (run := os.environ.get("RUNTAB_RUN")):
        fields["run"] = run
    try:
        return c.parse(_OPS[op], fields)
    except InvalidInput as error:
        return error


def _answers(client: Client, requests: list[Request | RuntabError]) -> Iterator[list[View | RuntabError]]:
    for kind, alike in groupby(requests, key=type):
        if kind is c.Spend:
            spends = cast(list[c.Spend], list(alike))
            try:
                yield [*client.execute_together(spends)]
            except RuntabError as error:
                yield [error] * len(spends)
        else:
            yield from ([_answer(client, request)] for request in alike)


def _answer(client: Client, request: Request | RuntabError) -> View | RuntabError:
    if isinstance(request, RuntabError):
        return request
    try:
        if isinstance(request, c.StatusQuery):
            return client.status(request.run, request.at)
        return client.caps(request.name) if isinstance(request, ListCaps) else client.execute(request)
    except RuntabError as error:
        return error


def _encode(answer: View | RuntabError) -> bytes:
    if isinstance(answer, RuntabError):
        return json.dumps({"ok": False, "error": str(answer)}).encode()
    return answer.__pydantic_serializer__.to_json(answer, ensure_ascii=True)


COMMANDS = [append]
