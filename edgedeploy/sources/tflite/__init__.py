"""Reads TFLite files directly, which needs no TensorFlow and keeps what tf2onnx loses: clamps, options and weights."""
