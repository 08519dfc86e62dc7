"""The typed settings of a run, and how presets, files and overrides combine into them."""
