"""The files that people write: settings, policies and plans."""
