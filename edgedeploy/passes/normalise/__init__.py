"""From an ONNX model to a working graph: fixed shapes or ranges, no control flow, the recipe's names."""
