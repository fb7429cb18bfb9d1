"""Small transcripts, each of which stands for a way to get a cost wrong."""

from decimal import Decimal

import pytest

from tests.support.needs import SHARED, shared
from tests.support.transcripts import priced


def exactly(dollars):
    return lambda cost, unknown: cost == Decimal(dollars) and not unknown


RIGHT = {
    "one-id-for-many-calls": exactly("5.07"),
    "placeholder-output": lambda floor, unknown: unknown and floor > Decimal("0.024315"),
    "unlogged-compaction": lambda floor, unknown: unknown and floor >= Decimal("0.54"),
    "compaction-in-iterations": exactly("0.5025"),
    "total-restarts": exactly("0.75"),
    "codex-compressed": exactly("1.19"),
    "codex-ultrafast": exactly("0.90"),
    "codex-web-search": exactly("1.00"),
    "cloud-model-id": lambda cost, unknown: unknown or cost == Decimal("3.0225"),
    "gemini-cancelled-tool": exactly("0.008"),
}


@pytest.mark.parametrize("name", sorted({*RIGHT, *(folder.name for folder in SHARED.glob("cases/costs/*/"))}))
def test_a_case_has_its_right_value(name):
    for _ in ("cold", "cached"):
        got = priced(shared("cases/costs") / name)
        assert RIGHT[name](*got), got
