from datetime import UTC, datetime, timedelta

EVENING = datetime(2026, 12, 1, 22, tzinfo=UTC)


class Clock:
    def __init__(self, now=EVENING):
        self.now = now

    def __call__(self):
        return self.now

    def wait(self, **duration):
        self.now += timedelta(**duration)
