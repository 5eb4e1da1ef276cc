"""These modules turn a torch model into a fast ONNX graph."""
