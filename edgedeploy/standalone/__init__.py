"""From a picture to a frame, and from decoded tensors to results.

Applications and servers get a copy of this folder. So it imports only NumPy, Pillow, its own files and, once they are
needed, OpenCV and ONNX Runtime. It runs on Python 3.6, which JetPack 4 has.
"""
