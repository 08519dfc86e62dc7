"""All that touches Ray, DeepSpeed and Optuna."""
