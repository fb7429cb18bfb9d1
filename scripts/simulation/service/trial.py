"""Many short worlds, one for each seed, and the totals of what happened in them."""

import gc
import logging
import sys
from collections import Counter, defaultdict
from contextlib import chdir
from itertools import count
from tempfile import TemporaryDirectory

from scripts.simulation.service.world import World

COMMANDS_IN_A_WORLD = 2000


def simulate_service(first_seed: int, commands: int) -> None:
    gc.set_threshold(100_000)  # as `runtab serve` does
    logging.getLogger("runtab").addHandler(logging.NullHandler())
    seen, fullest = defaultdict[str, Counter[str]](Counter), Counter[str]()
    for seed in count(first_seed):
        world = World(seed, COMMANDS_IN_A_WORLD, seen)
        try:
            with TemporaryDirectory(dir=".") as folder, chdir(folder):
                world.run()
        except BaseException:
            print(f"FAILED with --service --seed {seed} --commands 1", file=sys.stderr)
            logging.disable()  # the tasks that were cut short would bury the cause
            sys.unraisablehook = lambda _: None
            raise
        fullest |= world.books.fullest
        if (sent := seen["Commands"].total()) >= commands:
            break
    money = {name: f"${amount / 10**9:,.2f}" for name, amount in seen.pop("Money").items()}
    print(f"Seeds {first_seed} to {seed}: {sent:,} commands, and the bill kept within the range and under every limit.")
    for title, counts in sorted(seen.items()):
        print(f"{title}: {', '.join(f'{number:,} {name}' for name, number in sorted(counts.items()))}.")
    print("The bill was {bill}, and the ledger has between {at_least} and {at_most}.".format_map(money))
    print(f"At its highest, a bill took {fullest['limit']:.2%} of a limit, and {fullest['cap']:.2%} of a cap.")
