"""Policy: precomputed fields, the rules that read them, and their lint. Pure."""
