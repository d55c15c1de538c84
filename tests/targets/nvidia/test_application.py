import os
import subprocess
import sys

import cv2
import pytest

from edgedeploy import Build
from edgedeploy.packaging.api import package
from edgedeploy.standalone.results import rows_of
from edgedeploy.support.errors import UsageError
from tests.support.detectors import assert_same_detections, auto_build, printed, run_application
from tests.support.nvidia import build_model, dense_model, fake_machine, python_3_6
from tests.support.tasks import constant_model, predicted
from tests.tasks.test_kinds import KINDS


@pytest.mark.parametrize(
    ("name", "target", "machine", "nms"),
    [
        ("yolo11_seg", "jetson-nano", ("8.2.1.8", 53), "auto"),
        ("yolo11_nms", "jetson-orin", ("10.3.0", 87), "auto"),
        ("yolo11_seg", "jetson-orin", ("10.3.0", 87), "native"),
    ],
)
def test_the_application_builds_its_engine_and_finds_what_predict_does(shared, tmp_path, name, target, machine, nms):
    build, app, picture = (
        auto_build(shared, name, target, tmp_path, nms=nms),
        tmp_path / "app",
        shared / "shapes/images/val/002.jpg",
    )
    package(build, "app", app)
    python, env = python_3_6() if target == "jetson-nano" else sys.executable, os.environ | fake_machine(*machine)
    assert "run build_engine.py on this machine first" in run_application(python, app, picture, env=env).stderr
    subprocess.run([sys.executable, "build_engine.py"], cwd=app, env=env, check=True)
    (entry,) = printed(run_application(python, app, picture, "--out", "results", env=env))
    assert_same_detections(entry["detections"], build.predict(picture)[0]["detections"])
    assert "File exists" in run_application(python, app, picture, "--out", "results", env=env).stderr

    video = cv2.VideoWriter(str(tmp_path / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 5, (300, 200))
    for _ in range(3):
        video.write(cv2.imread(str(picture)))
    video.release()
    frames = printed(run_application(sys.executable, app, tmp_path / "clip.mp4", env=env))
    assert [(each["frame"], len(each["detections"])) for each in frames] == [
        (n, len(entry["detections"])) for n in range(3)
    ]


def test_a_build_that_takes_no_picture_has_no_application(tmp_path):
    with pytest.raises(UsageError, match="build with --auto"):
        package(build_model(tmp_path, dense_model(), "jetson-orin"), "app", tmp_path / "app")
    assert not (tmp_path / "app").exists()


@pytest.mark.parametrize("kind", ["keypoints", "depth", "embedding", "text"])
def test_each_kind_of_result_is_given_and_drawn_under_the_oldest_python(tmp_path, kind):
    (keys, output, _), app = KINDS[kind], tmp_path / "app"
    expected = predicted(constant_model(tmp_path, {"y": output}), "jetson-nano", task=keys, **{"inputs.x.image": {}})
    package(Build.open(tmp_path / "out"), "app", app)
    env = os.environ | fake_machine("8.2.1.8", 53)
    subprocess.run([sys.executable, "build_engine.py"], cwd=app, env=env, check=True)
    (entry,) = printed(run_application(python_3_6(), app, tmp_path / "a.png", "--out", "results", env=env))
    assert rows_of(entry) == rows_of(expected)
