"""The ONNX graph of an extraction model, from code points to entities. Writing it needs `onnx`, and not torch."""
