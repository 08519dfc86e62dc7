"""The commands, each a Python function."""
