"""The names of service tiers and speeds. runtab calls the standard one by an empty name."""

STANDARD = "standard", "default", "on_demand"
UNSTATED = "", "auto", "unspecified", "traffic_type_unspecified"
DISCOUNTED = "flex", "batch"
_PLAIN = frozenset((None, *STANDARD, *UNSTATED))


def tier_of(*labels: object) -> str:
    """Two tiers at once, other than the standard one, make a name that has no price."""
    names = (_name(label).removeprefix("on_demand_") for label in labels)
    return "+".join(dict.fromkeys(name for name in names if name not in _PLAIN))


def is_standard(*labels: str | None) -> bool:
    """A quick way past `tier_of`, for the readers of long transcripts."""
    return _PLAIN.issuperset(labels)


def states_a_tier(*labels: object) -> bool:
    return any(_name(label) not in UNSTATED for label in labels)


def _name(label: object) -> str:
    return str(getattr(label, "value", label) or "").lower()
