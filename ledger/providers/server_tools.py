"""Tools that the provider runs within one call, and how often a hold allows for each to be used."""

from typing import NamedTuple

from ledger.providers.estimates import TOOL_USES


class ServerTool(NamedTuple):
    """One number shortens a call: its output cap. A tool keeps a use for each `tokens_a_use` of that."""

    result: int  # the tokens that one use brings in
    stated_uses: int | None = None  # the request's own limit
    can_limit: bool = True  # by a field of the request
    searches: bool = False
    tokens_a_use: int = 1_600

    def uses(self, output_tokens: int) -> int:
        most = TOOL_USES if self.stated_uses is None else self.stated_uses
        return min(most, max(1, output_tokens // self.tokens_a_use)) if self.can_limit else most

    @property
    def whole_at(self) -> int:
        """The lowest output cap that leaves it all its uses."""
        most = TOOL_USES if self.stated_uses is None else self.stated_uses
        return most * self.tokens_a_use if self.can_limit and most > 1 else 0

    def limit(self, field: str, output_tokens: int) -> dict[str, object]:
        """What to set in a call that is shortened."""
        uses = self.uses(output_tokens)
        return {field: uses} if self.can_limit and uses != self.stated_uses else {}
