# What genai-prices lacks. `prices` has the form of the settings files, which override it.
prices:
  # At the rates that Claude Code itself charges.
  claude-opus-5-6: {input: 4, output: 20, cache_read: 0.20, cache_write: 5, cache_write_1h: 8}
  claude-sonnet-5-6: {input: 2, output: 10, cache_read: 0.10, cache_write: 2.5, cache_write_1h: 4}
  # The same list price, and the long-context tier that the library has only for 4.5.
  claude-sonnet-4: {like: claude-sonnet-4-5}
  claude-sonnet-4-0: {like: claude-sonnet-4-5}
  claude-4-sonnet: {like: claude-sonnet-4-5}
  # The library takes it for gemini-3.8-flash, at half its price. Source: Vertex AI's price list, by LiteLLM 1.115.1.
  gemini-3.8-flash-cyber: {input: 1.5, output: 7.5, cache_read: 0.15, web_searches: 14}
  gemini-3.8-flash-cyber batch: {input: 0.75, output: 3.75, cache_read: 0.075, web_searches: 14}
  gemini-3.8-flash-cyber flex: {input: 0.75, output: 3.75, cache_read: 0.075, web_searches: 14}
  gemini-3.8-flash-cyber priority: {input: 2.7, output: 13.5, cache_read: 0.27, web_searches: 14}

# The rest are multiples of the library's rates, so they follow its changes of price. Each applies only where the library
# has no such rate. `models` are the library's ids, and `input` is also for the cache.
tiers:
  - tier: priority
    providers: [google]
    models: [gemini-2.5-flash, gemini-2.5-flash-lite, gemini-2.5-pro, gemini-3-flash-preview, gemini-3-pro-preview,
      gemini-3.1-flash-lite, gemini-3.1-pro-preview, gemini-3.5-flash, gemini-3.5-flash-lite, gemini-3.6-flash,
      gemini-3.7-flash, gemini-3.8-flash]
    times: {input: 1.8, output: 1.8}
    source: &google "ai.google.dev/gemini-api/docs/pricing, by LiteLLM 1.115.1"
  - tier: flex
    providers: [google]
    models: [gemini-3.1-flash-lite, gemini-3.6-flash, gemini-3.7-flash, gemini-3.8-flash]
    times: {input: 0.5, output: 0.5}
    source: *google
  - tier: flex
    providers: [google]
    models: [gemini-2.5-flash, gemini-2.5-flash-lite, gemini-2.5-pro, gemini-3-flash-preview, gemini-3.1-pro-preview]
    times: {input: 0.5, output: 0.5, cache_read: 1}
    source: *google
  - tier: flex
    providers: [google]
    models: [gemini-3.5-flash]
    times: {input: 0.5, output: 0.5, cache_read: 8/15}  # $0.08 for $0.15
    source: *google
  - tier: flex
    providers: [google]
    models: [gemini-3.5-flash-lite]
    times: {input: 0.5, output: 0.5, cache_read: 2/3}  # $0.02 for $0.03
    source: *google
  # The library has it only from 2026-10-12.
  - tier: priority
    providers: [openai]
    models: [gpt-5.6-sol, gpt-5.6-terra, gpt-5.6-luna]
    times: {input: 2, output: 2}
    source: "LiteLLM 1.94.0 (July 2026), 1.100.0 (September) and 1.115.1"

long_context:
  - above: 272000
    providers: [openai, azure]
    models: [gpt-5.6-cyber, gpt-6-cyber]
    times: {input: 2, output: 1.5}
    source: &openai "developers.openai.com/api/docs/pricing, by LiteLLM 1.115.1"
  # No list says what these cost in a long context, where their kin cost more. So such a call's cost is unknown.
  - above: 272000
    providers: [openai, azure]
    models: [gpt-5.5-cyber, gpt-5.5-cyber-preview]
    times: {input: 2, output: 1.5}
    only_for_holds: true
    source: "none, so it is held for as gpt-5.5 rises"

# A write to the 12-hour cache, as a multiple of one to the 30-minute cache. That makes it 2.5 times the input rate.
# The library's notes agree for gpt-6.1-terra, and say 2 times the input rate for GPT-6.2 and 6.3. This is the higher.
long_cache:
  - providers: [openai, azure]
    models: [gpt-5.6-sol, gpt-5.6-terra, gpt-5.6-luna, gpt-5.6-cyber, gpt-6-astra, gpt-6-sol, gpt-6-luna, gpt-6-cyber,
      gpt-6-rosalind, gpt-6.1-sol, gpt-6.1-terra, gpt-6.2-astra, gpt-6.2-astra-law, gpt-6.2-astra-healthcare, gpt-6.2-sol,
      gpt-6.2-sol-healthcare, gpt-6.3-astra]
    times: 2
    source: *openai
