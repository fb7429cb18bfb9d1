"""`runtab append`: the same commands as JSON Lines, for a runner in any language."""

import io
import os
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import groupby
from typing import cast

import click

from ledger.cli.common import command, open_client
from ledger.client.client import Client
from ledger.common.errors import InvalidInput, RuntabError, TooLarge
from ledger.engine.requests import LONGEST_LINE, AnyRequest, answer_line, parse_line
from ledger.rules.budget import commands as c
from ledger.views.answers import View

_CHUNK = 32 * 1024  # the spends in one chunk share a commit, so this also bounds how long the lock is held
LONGEST_SKIPPED = 64 * 1024 * 1024  # of one overlong line, which may have no end


@command("append")
@click.argument("file", type=click.File("rb"), default="-")
def append(file: io.BufferedReader) -> None:
    """Run commands given as JSON Lines, and answer each on one line as soon as it is durable.

    The keys are op, run (or a cap's name) and the option names with underscores. Exits 1 if any line was not ok.

    \b
      echo '{"op": "spend", "run": "r1", "cost": "0.40"}' | runtab append
    """
    client, run, all_ok = open_client(), os.environ.get("RUNTAB_RUN"), True
    for lines in _arrivals(file):
        for answers in _answers(client, [_parse(line, run) for line in lines]):
            all_ok = all_ok and not any(isinstance(answer, RuntabError) for answer in answers)
            sys.stdout.buffer.write(b"\n".join(map(answer_line, answers)) + b"\n")
            sys.stdout.buffer.flush()
    click.get_current_context().exit(0 if all_ok else 1)


def _arrivals(file: io.BufferedReader) -> Iterator[list[bytes]]:
    """The whole lines that have come so far, never waiting for more. An overlong one is cut, to be refused."""
    rest, unended = b"", 0
    while chunk := file.read1(_CHUNK):
        *lines, rest = (rest + chunk).split(b"\n")
        rest, unended = rest[: LONGEST_LINE + 1], len(rest) if lines else unended + len(chunk)
        if unended > LONGEST_SKIPPED:
            raise TooLarge(f"a line has not ended after {LONGEST_SKIPPED // 1024**2} MiB, so the rest was not read")
        yield _not_blank(lines)
    yield _not_blank([rest])


def _not_blank(lines: list[bytes]) -> list[bytes]:
    return [text for line in lines if (text := line.removeprefix(BOM_UTF8)).strip()]


def _parse(line: bytes, run: str | None) -> AnyRequest | RuntabError:
    try:
        return parse_line(line, run)
    except InvalidInput as error:
        return error


def _answers(client: Client, requests: list[AnyRequest | RuntabError]) -> Iterator[list[View | RuntabError]]:
    for kind, alike in groupby(requests, key=type):
        if kind is c.Spend:
            spends = cast(list[c.Spend], list(alike))
            try:
                yield [*client.submit(spends)]
            except RuntabError as error:
                yield [error] * len(spends)
        else:
            yield from ([_answer(client, request)] for request in alike)


def _answer(client: Client, request: AnyRequest | RuntabError) -> View | RuntabError:
    if isinstance(request, RuntabError):
        return request
    try:
        return client.ask(request)
    except RuntabError as error:
        return error


COMMANDS = [append]
