"""A cache miss: a call pays in full for a part of its prompt that its conversation had in the cache.

Only a conversation that goes on can miss. A first call, another model and a shorter prompt, as after a compaction,
each begin anew.
"""

from decimal import Decimal
from typing import NamedTuple

from ledger.common.money import ZERO
from ledger.rules.budget.calls import FEWEST_CACHED, Price, Tokens


class Conversation(NamedTuple):
    """As its latest call left it. `cached` is what its calls have shown to be in the cache."""

    model: str = ""
    mode: str = ""
    prompt: int = 0
    cached: int = 0

    def then(self, model: str, mode: str, used: Tokens) -> tuple["Conversation", Tokens | None]:
        """After one more call, and the tokens that the call missed, by how they were billed instead."""
        if not (prompt := used.prompt):
            return self, None
        goes_on = (model, mode) == (self.model, self.mode) and prompt >= self.prompt
        had = self.cached if goes_on else 0
        after = Conversation(model, mode, prompt, max(had, prompt - used.input))
        if (missed := had - used.cache_read) < FEWEST_CACHED:
            return after, None
        # They are the start of the prompt, which is where the longest-lived writes are.
        hour = min(missed, used.cache_write_1h)
        written = min(missed - hour, used.cache_write)
        return after, Tokens(input=missed - hour - written, cache_write=written, cache_write_1h=hour)


def lost_on(missed: Tokens, price: Price) -> Decimal:
    """What they cost, less what reading them from the cache would have."""
    return max(ZERO, price.of(missed) - price.of(Tokens(cache_read=missed.prompt)))
