"""Sends random commands to runtab on a fake clock, and compares what it says with an independent model."""

import argparse
import os
import random
import sys
from contextlib import chdir
from tempfile import TemporaryDirectory

from scripts.simulation.world import World

parser = argparse.ArgumentParser("scripts/simulate", description=__doc__)
parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="default: a random one")
parser.add_argument("--commands", type=int, default=10_000, help="default: 10000")
where = parser.add_mutually_exclusive_group()
where.add_argument("--store", default="ledger.db", help="the URL of an empty PostgreSQL database; default: SQLite")
where.add_argument("--service", action="store_true", help="go through the service and its gateway, to a provider")
options = parser.parse_args()


def simulate_store(seed: int, commands: int, store: str) -> None:
    os.mkdir(".runtab")
    world, number = World(seed, store), 0
    try:
        for number in range(commands):
            world.step(number)
        world.audit()
    except Exception:
        print(f"FAILED with --seed {seed}, at command {number}: {world.last}", file=sys.stderr)
        raise
    counts = ", ".join(f"{count:,} {name}" for name, count in sorted(world.seen.items()))
    print(f"Seed {seed}: {commands:,} commands agree with the model ({counts}).")


with TemporaryDirectory() as folder, chdir(folder):
    os.environ |= {"XDG_CONFIG_HOME": folder, "XDG_CACHE_HOME": folder}
    if options.service:
        from scripts.simulation.service.trial import simulate_service

        simulate_service(options.seed, options.commands)
    else:
        simulate_store(options.seed, options.commands, options.store)
