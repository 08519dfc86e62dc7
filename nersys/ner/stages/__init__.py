"""The stages of an extraction run. `plan` lists them in order."""
