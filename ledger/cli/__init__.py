"""The `runtab` command."""

import gc
import sys


def main() -> None:
    gc.set_threshold(100_000)  # events and calls make no cycles, and looking for some took a fifth of the time
    if sys.argv[1:] == ["hook"]:  # runs before every tool call of an agent, so it does not even load click
        from ledger.runners.hook.resident.client import try_resident

        attempt = try_resident()
        from ledger.runners.hook import main as hook

        hook.main(attempt=attempt)
    from ledger.cli import root

    root.main()
