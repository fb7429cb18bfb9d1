"""The `runtab` command, in this process for speed or as a real one."""

import json
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

from click.testing import CliRunner

from ledger.cli.root import runtab as root


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def answers(self):
        return [json.loads(line) for line in self.out.splitlines()]


def runtab(line, *more, stdin=None, status=0):
    """`line` is split as a shell would; `more` are words as they stand. Any other exit status fails the test."""
    result = CliRunner().invoke(root, _words(line, more), input=stdin, catch_exceptions=False, prog_name="runtab")
    return _expect(Ran(result.exit_code, result.stdout, result.stderr), status)


def spawn(line, *more, stdin="", status=0, before=(), **options):
    argv = [*before, "runtab", *_words(line, more)]
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=120, **options)
    assert "Traceback" not in done.stderr
    return _expect(Ran(done.returncode, done.stdout, done.stderr), status)


def json_lines(*commands):
    return "".join(json.dumps(command) + "\n" for command in commands)


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def _words(line, more):
    return [*shlex.split(line), *map(str, more)]


def _expect(ran, status):
    assert status is None or ran.status == status, ran
    return ran
