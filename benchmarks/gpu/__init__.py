"""Checks and timings for a machine with a GPU. They need no Ray, DeepSpeed, data or download."""
