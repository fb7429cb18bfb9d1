"""Real processes that start their work at the same moment."""

import multiprocessing
import traceback

from ledger import Ledger

FORK = multiprocessing.get_context("fork")


def crowd(processes, work, **options):
    """The result of `work(ledger, number)` in each process. An error in any fails the test."""
    barrier, results = FORK.Barrier(processes), FORK.Queue()

    def main(number):
        try:
            with Ledger(timeout=120, **options) as ledger:
                barrier.wait(120)
                results.put((number, work(ledger, number), None))
        except Exception:
            results.put((number, None, traceback.format_exc()))

    workers = [FORK.Process(target=main, args=(number,), daemon=True) for number in range(processes)]
    for worker in workers:
        worker.start()
    outcomes = sorted(results.get(timeout=300) for _ in workers)
    for worker in workers:
        worker.join()
    errors = [error for _, _, error in outcomes if error]
    assert not errors, errors[0]
    return [result for _, result, _ in outcomes]
