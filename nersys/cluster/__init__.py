"""All that touches Ray, DeepSpeed and Optuna."""

import os
import sys


def has_cluster() -> bool:
    """Whether this process has joined a Ray, or RAY_ADDRESS names one. It does not import Ray to find out."""
    joined = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return joined or os.environ.get("RAY_ADDRESS", "local") not in ("", "local")
