"""A subscription's quota, for people."""

NOT_SHOWN = "the answers have not shown it, and only a subscription's do"
ONLY_STATUS_LINE = "Claude Code shows it only to its status line; set `statusLine` to run `runtab status --line`"
NOT_SEEN_YET = "the quota has not been seen yet; exec, the gateway and `runtab status --line` record it"


def unseen_warning(why: str) -> str:
    return f"runtab: the quota cannot be seen, so it will not stop this run: {why}"


def quota_text(quota: int | None) -> str:
    return f"{quota}%" if quota else "uncapped"
