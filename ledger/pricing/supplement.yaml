# What genai-prices lacks, in the form of the settings files, which override it.
prices:
  # Claude Code's default model, at the rates that the client itself charges.
  claude-opus-5-6: {input: 4, output: 20, cache_read: 0.20, cache_write: 5, cache_write_1h: 8}
  # The same list price, and the long-context tier that the library has only for 4.5.
  claude-sonnet-4: {like: claude-sonnet-4-5}
  claude-sonnet-4-0: {like: claude-sonnet-4-5}
  claude-4-sonnet: {like: claude-sonnet-4-5}
