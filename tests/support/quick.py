"""Which tests `scripts/test --quick` runs.

Those that start no process and run no long trial, which leaves out the real clients, the browser, PostgreSQL, the
installs and the service. The marker `quick` adds a test, so that every area has one, and `slow` leaves one out.
"""

import inspect
from functools import cache
from types import CodeType

COSTLY = {"subprocess", "FORK", "multiprocessing", "pexpect", "sync_playwright", "run_state_machine_as_test"}


def is_quick(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if item.get_closest_marker("slow") or parameters.get("store") == "postgres":
        return False
    if item.get_closest_marker("quick"):
        return True
    fixtures = (each.func for defined in item._fixtureinfo.name2fixturedefs.values() for each in defined)
    return not hasattr(item.function, "hypothesis") and not any(map(_is_costly, (item.function, *fixtures)))


@cache
def _is_costly(start):
    """Whether it names something costly, itself or by way of the tests' own functions and classes."""
    seen, waiting = set(), [start]
    while waiting:
        each = waiting.pop()
        if not (inspect.isfunction(each) or inspect.isclass(each)) or each in seen:
            continue
        seen.add(each)
        if not each.__module__.startswith("tests."):
            continue
        if inspect.isclass(each):
            waiting += [*vars(each).values(), *each.__bases__]
            continue
        function = inspect.unwrap(each)
        names = set(_names(function.__code__))
        if names & COSTLY:
            return True
        waiting += [function.__globals__.get(name) for name in names]
    return False


def _names(code):
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
