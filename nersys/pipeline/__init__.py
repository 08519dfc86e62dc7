"""The stages of a run, and what lets a run resume."""
