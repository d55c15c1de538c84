"""The DeepStream parser's time for a frame, beside a plain scan of the model's class scores.

python -m benchmarks.deepstream_parser YOLO.onnx PICTURE
"""

import ctypes
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

import edgedeploy
from benchmarks.measure import table
from edgedeploy.samples.frames import read_frame
from tests.support.deepstream import Found, Nvinfer

CLASSES, ROWS, CALLS = 80, 8400, 200  # the scan is that of a YOLOv8 at 640, even where the model has more rows
SCAN = "int scan(const float* s, int n) { int c = 0; for (int i = 0; i < n; ++i) c += s[i] >= 0.25f; return c; }"


def main() -> None:
    model, picture = sys.argv[1:]
    with tempfile.TemporaryDirectory() as name:
        build = edgedeploy.build(model, "jetson-orin", Path(name, "build"), settings={"auto": True})
        nvinfer = Nvinfer(build, Path(name, "package"), optimisation="-O2")
        outputs = nvinfer.outputs_for(read_frame(picture, build.manifest.inputs[0]))
        subprocess.run(["cc", "-O3", "-shared", "-xc", "-", "-o", f"{name}/scan.so"], input=SCAN, text=True, check=True)
        scan, scores = ctypes.CDLL(f"{name}/scan.so").scan, np.random.default_rng(0).random(CLASSES * ROWS, "float32")
    parse = nvinfer.caller(outputs, (Found * 300)())
    calls = parse, lambda: scan(ctypes.c_void_p(scores.ctypes.data), scores.size)
    ours, plain = (min(timeit.repeat(each, number=CALLS)) / CALLS * 1000 for each in calls)
    table(("Objects", "Parser", "Plain scan"), (parse(), f"{ours:.3f} ms ({ours / plain:.2f}x)", f"{plain:.3f} ms"))


main()
