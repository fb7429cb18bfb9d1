"""The hook, which Claude Code runs at each step."""

RUNNER = "claude-code"  # the name under which the hook checks
