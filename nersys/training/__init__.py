"""The one training loop, its step, its engines and its checkpoints."""
