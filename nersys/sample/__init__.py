"""A synthetic sample for `nersys demo`: titles and labels made from templates by `generate.py`."""

from pathlib import Path

SAMPLE = Path(__file__).parent
