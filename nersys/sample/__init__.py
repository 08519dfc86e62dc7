"""A synthetic sample for `nersys demo`: titles and labels made from templates by `generate.py`."""
