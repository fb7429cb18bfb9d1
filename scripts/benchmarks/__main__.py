"""Prints a Markdown table of the benchmarks named as arguments, or of all."""

import os
import sys
from contextlib import chdir
from tempfile import TemporaryDirectory

from scripts.benchmarks import (
    audits,
    caps,
    cold,
    fleet,
    gateway,
    growth,
    histories,
    remote,
    resident,
    service,
    transcripts,
    whole_ledger,
    writes,
)

ALL = (
    *(writes.peers, writes.scale, caps.caps, writes.append, writes.contention),
    *(audits.replay, histories.replay_trees, histories.replay_calls, histories.replay_holds),
    *(transcripts.cost, resident.whole_hook, transcripts.hook, growth.many_calls, growth.many_sessions),
    *(audits.page, histories.morning, writes.postgres, writes.distant_postgres, writes.distant_caps),
    *(service.service, gateway.gateway, cold.cold, fleet.fleet),
    *(whole_ledger.year_caps, whole_ledger.year_import),
    remote.remote_reports,
)
BY_NAME = {benchmark.__name__: benchmark for benchmark in ALL}

if set(sys.argv[1:]) - BY_NAME.keys():
    sys.exit(f"usage: scripts/bench [{'|'.join(BY_NAME)}]...")
for variable in [name for name in os.environ if name.startswith(("RUNTAB_", "XDG_", "CLAUDE"))]:
    del os.environ[variable]
print("| Work | Measured | Target |\n|---|---|---|")
for name in sys.argv[1:] or BY_NAME:
    with TemporaryDirectory() as folder, chdir(folder):
        os.environ["HOME"] = folder
        for work, measured, target, met in BY_NAME[name]():
            print(f"| {work} | {measured} | {target}{'' if met else ', **missed**'} |", flush=True)
