"""How much of a limit or a cap is used, at a glance."""

from decimal import Decimal

WIDTH = 20


def bar(share: Decimal, known: bool) -> tuple[str, str]:
    """The bar and its percentage. If the share is only a lower bound, the rest is not shown as free."""
    filled = min(WIDTH, int(share * WIDTH))
    return "█" * filled + ("░" if known else "?") * (WIDTH - filled), f"{'' if known else '≥'}{int(share * 100)}%"
