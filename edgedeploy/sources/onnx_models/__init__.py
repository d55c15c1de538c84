"""Sources that are ONNX already."""
