"""The extraction task: its settings, networks, stages, export and report."""
