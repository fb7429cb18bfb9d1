"""A year's ledger: 300 people in 12 teams, with a cap for each of either, and 50 events a run.

It is made once, and each benchmark takes a copy. `BENCH_RUNS` sets its size, and `BENCH_YEAR` names a file in which to
keep it for the next time. `python -m scripts.benchmarks.year FILE` only makes one.
"""

import gc
import os
import shutil
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache
from itertools import cycle
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import psycopg

from ledger.client.client import Client
from ledger.common.money import CENT
from ledger.engine.append import append, append_to_caps
from ledger.engine.boundary import Caller, Request
from ledger.engine.inputs import steps_for
from ledger.rules.access import decide as access
from ledger.rules.access.events import ACCESS
from ledger.rules.access.guards import as_given_by, owner_for
from ledger.rules.access.keyring import Keyring
from ledger.rules.access.tokens import CreateToken, Role, Token, hash_of, secret_for
from ledger.rules.budget import commands as c
from ledger.rules.budget.calls import Call, Price, Tokens
from ledger.rules.budget.decide import decide
from ledger.rules.budget.events import Reading, RecordedInputs, StartInputs
from ledger.rules.budget.holds import hold_id
from ledger.rules.caps import decide as caps
from ledger.rules.caps.accounts import balances_of, covering
from ledger.rules.caps.commands import SetCap
from ledger.rules.caps.events import CAPS
from ledger.store.batch import Batch, writing
from ledger.store.database import TABLE
from ledger.store.lines import Stamp
from ledger.store.log import StoredLog
from ledger.store.opening import open_database
from ledger.store.repository import Repository
from ledger.store.tokens import append_to_access
from scripts.benchmarks.agents import CHECK, MODEL

RUNS = int(os.environ.get("BENCH_RUNS", 20_000))
EVENTS_A_RUN, USERS, TEAMS, YEAR = 50, 300, 12, timedelta(days=365)
RUNNER, RUNNERS_RUNS = "ci", 20  # a token, and how many runs it has at any size. The last run is one of them.
_OFFICERS: tuple[Role, ...] = "admin", "approver", "auditor"  # each has a token of that name
_CAPS = (
    SetCap(name="teams", cost=Decimal(100_000), per="month", each="label:team", reason="the budget"),
    SetCap(name="people", cost=Decimal(1000), per="day", each="user", reason="the budget"),
)
_PRICE, _PACE, _OPERATOR = Price(Decimal(1), Decimal(5), Decimal("0.1")), timedelta(seconds=2), "bench@host"
_COLUMNS = "originator_id, originator_version, topic, state"
Steps = Iterator[tuple[c.Command, RecordedInputs]]


def secret(name: str) -> str:
    """Of `ci`, `admin`, `approver`, `auditor`, or a person's token from `user0` on."""
    return secret_for(name, "only-for-the-benchmarks")


def run_name(number: int) -> str:
    return f"run-{number:05}"


def on_sqlite(store: str = "year.db", runs: int = RUNS) -> str:
    return str(shutil.copyfile(_original(runs), store))


def on_postgres(url: str, runs: int = RUNS) -> str:
    """`url` is that of an empty database."""
    with closing(open_database(url, 60)) as database, database.write_lock(create=True):
        pass
    with closing(sqlite3.connect(_original(runs))) as source, psycopg.connect(url, autocommit=True) as target:
        target.execute("SET session_replication_role = replica")  # the rows have passed the guards once
        with target.cursor().copy(f"COPY {TABLE} ({_COLUMNS}) FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(["text", "bigint", "text", "bytea"])
            for row in source.execute(f"SELECT {_COLUMNS} FROM {TABLE} ORDER BY rowid"):
                copy.write_row(row)
        target.execute(f"VACUUM ANALYZE {TABLE}")
    return url


@cache
def _folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="runtab-year-")


def _original(runs: int) -> Path:
    path = Path((runs == RUNS and os.environ.get("BENCH_YEAR")) or f"{_folder().name}/{runs}.db")
    if not path.exists():
        generate(path, runs)
    return path


def generate(path: Path, runs: int) -> None:
    """The rules decide every event, so it replays. Many runs share a commit, which only makes this quicker."""
    with TemporaryDirectory(dir=path.parent) as folder, closing(Client(f"{folder}/year.db")) as client:
        log, began, random = client.log, datetime.now(UTC) - YEAR, Random(0)
        assert isinstance(log, StoredLog)
        with writing(log, Repository(log), create=True) as batch:
            runner, *people = _set_up(log, batch, began)
        first = Request(c.Start(run="first"), Caller("", "", runner))
        (_, settings, _), *_ = steps_for(first, None, Path(folder), began)
        assert isinstance(settings, StartInputs)
        weights, written = [1 / (10 + rank) for rank in range(USERS)], 0
        gc.disable()  # nothing here has cycles
        for some in range(0, runs, 100):
            with writing(log, Repository(log)) as batch:
                for number in range(some, min(some + 100, runs)):
                    is_runners = (runs - 1 - number) % max(1, runs // RUNNERS_RUNS) == 0
                    token = runner if is_runners else random.choices(people, weights)[0]
                    # Most runs are short and a few are long. Each makes up for what those before it missed by.
                    due = EVENTS_A_RUN * (1 + (number * EVENTS_A_RUN - written - batch.caps.seq) / 2000)
                    size = min(500, due * random.lognormvariate(-0.4, 0.9))
                    steps = _run(batch, run_name(number), token, settings, size, at := began + YEAR / runs * number)
                    written += _record(batch, steps, token, at)
        gc.enable()
        with closing(sqlite3.connect(client.log.name)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        os.replace(client.log.name, path)


def _set_up(log: StoredLog, batch: Batch, at: datetime) -> list[Token]:
    """Returns the tokens that start runs."""
    names = [RUNNER, *(f"user{number}" for number in range(USERS))]
    asked = [
        CreateToken(name=name, role="runner", label={"team": f"team{team}"})
        for name, team in zip(names, cycle(range(TEAMS)))
    ]
    tokens = list[Token]()
    for command in [*asked, *(CreateToken(name=role, role=role) for role in _OFFICERS)]:
        event = access.decide(
            Keyring({}, at), command, access.TokenInputs(_OPERATOR, hash=hash_of(secret(command.name)))
        )
        append_to_access(log, batch, event, Stamp(ACCESS, at, _OPERATOR))
        tokens += event.tokens
    for cap in _CAPS:
        append_to_caps(batch, caps.decide(batch.caps.accounts, cap, at, caps.CapInputs()), Stamp(CAPS, at, _OPERATOR))
    return tokens[: len(asked)]


def _run(batch: Batch, run: str, token: Token, settings: StartInputs, size: float, at: datetime) -> Steps:
    """Two runs in three are hooked sessions, and the rest hold and spend. One in ten is left open."""
    random, caps_before = Random(run), batch.caps.seq
    start = as_given_by(token, c.Start(run=run, cost=Decimal(100), minutes=10_000, repo=f"repo{random.randrange(40)}"))
    assert isinstance(start, c.Start)
    yield start, settings.model_copy(update={"owner": owner_for(token, start, {})})
    is_hooked, path = random.random() < 2 / 3, f"/home/{token.user}/.claude/projects/-work/{run}.jsonl"
    before, after = c.parse(c.Check, {"run": run, "tool": "Bash", "count": "step", **CHECK}), {"run": run, **CHECK}
    read, hold = c.Read(run=run, transcript=path), c.Check(run=run, estimate_cost=20 * CENT, hold=True)
    while (seq := batch.snapshots[run].seq) == 1 or seq + batch.caps.seq - caps_before < size:
        if is_hooked:
            tokens = Tokens(random.randrange(5000), random.randrange(2000), random.randrange(100_000))
            call = Call(f"msg_{random.getrandbits(96):024x}", run, MODEL, tokens, _PRICE, at=at + seq * _PACE)
            yield read, Reading(host="host", path=path, user=token.user, calls=(call,))
            yield before, None
            yield c.parse(c.Check, after), None
        else:
            yield hold, None
            yield c.Spend(run=run, cost=random.randint(1, 20) * CENT, hold=hold_id(seq + 1)), None
    if random.random() < 0.9:
        yield c.Close(run=run, outcome=random.choice(["landed", "landed", "landed", "abandoned"])), None


def _record(batch: Batch, steps: Steps, token: Token, began: datetime) -> int:
    """Returns how many events the tree has."""
    for command, inputs in steps:
        run, before = command.run, batch.tree(command.run)
        at = began + before.seq * _PACE
        if before.tree and type(command) is c.Check:
            inputs = balances_of(batch.caps.accounts, covering(batch.caps.accounts, before.tree.owner), at)
        tree = append(batch, run, decide(before.tree, command, at, inputs), Stamp(run, at, token.name, role=token.role))
    return tree.seq


if __name__ == "__main__":
    generate(Path(sys.argv[1]).absolute(), RUNS)
