"""Turning torch modules into ONNX graphs, at the lowest precision that keeps their accuracy."""

import nersys.inference  # noqa: F401  (it turns off ONNX Runtime's telemetry)
