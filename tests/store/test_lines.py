from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from ledger.rules.budget.commands import Pause
from ledger.rules.budget.events import RunPaused
from ledger.store.lines import NO_HASH, Stamp, seal


def paused(at):
    return seal(RunPaused(command=Pause(run="r")), "r", 2, Stamp("r", at, "me@host"), NO_HASH)


def test_an_event_that_could_not_be_read_back_is_never_sealed():
    with pytest.raises(ValidationError, match="timezone"):
        paused(datetime(2026, 12, 24))


def test_a_sealed_record_cannot_be_changed():
    record = paused(datetime(2026, 12, 24, tzinfo=UTC)).record
    with pytest.raises(ValidationError, match="frozen"):
        record.seq = 3
