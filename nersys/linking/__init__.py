"""Entity linking. Only `model`, `task` and `distill` need torch."""
