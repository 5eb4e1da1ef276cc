"""These modules run a loaded model on ONNX Runtime, OpenVINO or torch."""
