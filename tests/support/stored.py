"""What a ledger holds, for tests of what no answer shows. `store` is by default the test's own."""

from contextlib import closing

from ledger.client.client import Client
from ledger.store.repository import Repository


def stored_log(store=None):
    return Client(store).log


def stored_tree(run, store=None):
    with closing(Client(store)) as client:
        return Repository(client.log).tree_of(run)
