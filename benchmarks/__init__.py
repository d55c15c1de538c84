"""Times edgedeploy beside the stock route. Run `python -m benchmarks` on an idle machine."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # which ONNX Runtime reads as it is imported
