"""The guarded ONNX server. Nothing here loads torch."""
