"""Drives random run trees through a real store, and compares every answer with an independent model."""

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
parser.add_argument("--store", default="ledger.db", help="the URL of an empty PostgreSQL database; default: SQLite")
options = parser.parse_args()

with TemporaryDirectory() as folder, chdir(folder):
    os.environ |= {"XDG_CONFIG_HOME": folder, "XDG_CACHE_HOME": folder}
    os.mkdir(".runtab")
    world, number = World(options.seed, options.store), 0
    try:
        for number in range(options.commands):
            world.step(number)
        world.audit()
    except Exception:
        print(f"FAILED with --seed {options.seed}, at command {number}: {world.last}", file=sys.stderr)
        raise
counts = ", ".join(f"{count:,} {name}" for name, count in sorted(world.seen.items()))
print(f"Seed {options.seed}: {options.commands:,} commands agree with the model ({counts}).")
