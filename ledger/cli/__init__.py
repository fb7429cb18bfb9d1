"""The `runtab` command."""

import sys


def main() -> None:
    if sys.argv[1:] == ["hook"]:  # runs before every tool call of an agent, so it does not even load click
        from ledger.runners import hook

        hook.main()
    from ledger.cli import root

    root.main()
