"""Predicting with an exported model, which needs neither torch nor Ray."""

import os

# ONNX Runtime reports usage to its publisher unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
