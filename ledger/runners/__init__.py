"""Ready-made runners: the Claude Code hook, the process wrapper and the pydantic-ai adapter."""
