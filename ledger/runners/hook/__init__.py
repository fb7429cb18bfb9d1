"""The hook, which Claude Code runs at each step."""
