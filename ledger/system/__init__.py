"""This machine: its environment, files and caches."""
