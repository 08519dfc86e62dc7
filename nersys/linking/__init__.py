"""The linking task: its settings, networks, stages, export and report."""
