"""Commands for the project's contributors."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # which ONNX Runtime reads as it is imported
