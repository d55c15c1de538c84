"""The network that TensorRT's ONNX parser makes, read back and executed on the CPU."""
