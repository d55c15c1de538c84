"""From model.onnx to a blob that has been executed."""
