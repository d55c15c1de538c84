"""Feeds TensorRT engines from OpenCV. It suits Python 3.6 and NumPy 1.13, as JetPack 4 has them."""
