"""The shared detectors, and how to hold results against their trainer's."""

import json
import subprocess

import numpy as np

import edgedeploy
from edgedeploy.standalone.boxes import overlaps

DETECTORS = ("yolo11", "yolo11_nms", "yolo26", "yolo11_seg", "yolov8_pose", "yolov5n")


def auto_build(shared, name, target, folder, **settings):
    model = shared / "cases/detectors" / name / "model.onnx"
    return edgedeploy.build(model, target, folder / f"{name}-{target}", settings={"auto": True, **settings})


def expected_of(shared, name):
    """By the path of each picture."""
    folder = shared / ("images" if name == "yolov5n" else "shapes/images/val")
    pictures = json.loads((shared / "cases/detectors" / name / "expected.json").read_text())["pictures"]
    return {folder / file: found for file, found in pictures.items()}


def twin(detection, others, iou=0.9):
    alike = [
        each for each in others if each["label"] == detection["label"] and abs(each["score"] - detection["score"]) < 0.1
    ]
    shares = overlaps(np.array(detection["box"]), np.array([each["box"] for each in alike]).reshape(-1, 4))
    return alike[shares.argmax()] if shares.max(initial=0) >= iou else None


def assert_same_detections(got, expected, pixels=0.5):
    assert [each["label"] for each in got] == [each["label"] for each in expected]
    assert expected
    for key, error in (("score", 0.005), ("box", pixels), ("keypoints", pixels), ("mask_area", 40 * pixels)):
        np.testing.assert_allclose(*([each.get(key, 0) for each in side] for side in (got, expected)), atol=error)


def run_application(python, folder, *arguments, fake=None, env=None):
    """Its main.py, where edgedeploy cannot be imported. `fake` is a script that first replaces the hardware."""
    start = (
        f"import runpy, sys; sys.modules['edgedeploy'] = None; {f'runpy.run_path({str(fake)!r})' if fake else 'pass'}"
    )
    start += "; runpy.run_path('main.py', run_name='__main__')"
    return subprocess.run(
        [python, "-c", start, *map(str, arguments)], cwd=folder, env=env, capture_output=True, text=True
    )


def printed(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]
