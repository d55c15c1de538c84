"""The host's CPU time for a frame of a simulated application, beside that of Ultralytics' own predictor.

python -m benchmarks.application YOLO.onnx PICTURES --ultralytics PYTHON [--target oak-d]
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from benchmarks.measure import EDGEDEPLOY, measure, table

SIZE, REPEATS, ROUNDS = (1920, 1080), 5, 3
ANCHOR_FREE_ROWS = 8400


def _film(pictures: Path, clip: Path) -> list[np.ndarray]:
    frames = [cv2.resize(cv2.imread(str(each)), SIZE) for each in sorted(pictures.iterdir())]
    video = cv2.VideoWriter(str(clip), cv2.VideoWriter.fourcc(*"MJPG"), 30, SIZE)
    for frame in frames * REPEATS:
        video.write(frame)
    video.release()
    return frames


def _predictions(model: Path, frames: list[np.ndarray]) -> np.ndarray:
    """[frames, 4 + classes, rows]. Of YOLOv5's rows it gets only the best, as many as a newer YOLO has."""
    session = onnxruntime.InferenceSession(model)
    (port,), found = session.get_inputs(), []
    for frame in frames:
        pixels = cv2.dnn.blobFromImage(frame, 1 / 255, port.shape[:1:-1], swapRB=True)
        rows = session.run(None, {port.name: pixels})[0][0]
        if len(rows) > rows.shape[1]:
            rows = rows[np.argsort(-rows[:, 4])[:ANCHOR_FREE_ROWS]]
            rows = np.hstack([rows[:, :4], rows[:, 4:5] * rows[:, 5:]]).T
        found.append(rows)
    return np.stack(found)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.application")
    parser.add_argument("model", type=Path)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--ultralytics", default=sys.executable, help="a Python that has it")
    parser.add_argument("--target", default="oak-d")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        clip, build, app, report, inputs = (Path(name, each) for each in ("a.avi", "build", "app", "r.json", "a.npz"))
        frames = _film(arguments.pictures, clip)
        np.savez(inputs, frames=frames, predictions=_predictions(arguments.model, frames))
        samples = f"samples={arguments.pictures.resolve()}"
        measure([EDGEDEPLOY, "build", arguments.model, "-t", arguments.target, "--auto", "--set", samples, "-o", build])
        measure([EDGEDEPLOY, "package", build, "--format", "app", "--out", app])
        worker, quiet = (
            Path(__file__).with_name("ultralytics_worker.py"),
            {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": name},
        )
        ours, theirs = [], []
        for _ in range(ROUNDS):
            measure([EDGEDEPLOY, "simulate", app, "--camera", clip, "--report", report])
            ours.append(json.loads(report.read_text()))
            printed = measure([arguments.ultralytics, worker, inputs, REPEATS, arguments.model], quiet).output
            theirs.append(list(map(float, printed.split()[-2:])))
    host = statistics.median(each["host_ms_per_frame"] for each in ours)
    references = [f"{ms:.2f} ms (ours is {host / ms:.2f}x)" for ms in np.median(theirs, 0)]
    links = [f"{ours[0].get(f'bytes_{way}_device_per_frame', 0):,}" for way in ("to", "from")]
    head = ("Model", "Host, a frame", "Ultralytics", "In a tight loop", "Bytes to the device", "Bytes from it")
    table(head, (os.fspath(arguments.model), f"{host:.2f} ms", *references, *links))


main()
