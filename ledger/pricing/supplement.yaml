# What genai-prices lacks, in the form of the settings files, which override it.
prices:
  # At the rates that Claude Code itself charges.
  claude-opus-5-6: {input: 4, output: 20, cache_read: 0.20, cache_write: 5, cache_write_1h: 8}
  claude-sonnet-5-6: {input: 2, output: 10, cache_read: 0.10, cache_write: 2.5, cache_write_1h: 4}
  # The same list price, and the long-context tier that the library has only for 4.5.
  claude-sonnet-4: {like: claude-sonnet-4-5}
  claude-sonnet-4-0: {like: claude-sonnet-4-5}
  claude-4-sonnet: {like: claude-sonnet-4-5}
