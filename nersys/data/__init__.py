"""Spans, file formats, tokenising, batching and scoring. Nothing here imports torch or Ray."""
