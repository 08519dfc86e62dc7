"""From the arguments of `fit` to a finished run, for either task."""
