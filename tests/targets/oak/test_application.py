import os
import sys

import numpy as np
import pytest
from PIL import Image

from edgedeploy.packaging.api import package
from edgedeploy_oak import sdk
from tests.support.detectors import assert_same_detections, auto_build, printed, run_application
from tests.targets.oak.conftest import FAKE


@pytest.fixture(scope="module")
def masks(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("application")
    build = auto_build(shared, "yolo11_seg", "oak-d", folder)
    package(build, "app", folder / "app")
    return build, folder / "app"


@pytest.mark.parametrize("origin", ["file", "camera"])
def test_the_application_sends_the_verified_frame_and_finds_what_predict_does(shared, masks, scene, tmp_path, origin):
    (build, app), picture = masks, shared / "shapes/images/val/002.jpg"
    prepared = build.prepare({"images": picture})
    logged = scene(3, {name: array.astype("float16") for name, array in build.emulator.run(prepared).items()}, inputs=1)
    np.save(tmp_path / "view.npy", np.asarray(Image.open(picture))[..., ::-1])
    env = {
        **os.environ,
        "OAK_SCENE": str(tmp_path / "scene"),
        "OAK_WORKER": os.devnull,
        "DEPTHAI_LEVEL": "error",
        **sdk._settings(),
    }
    arguments = [picture] if origin == "file" else ["--frames", 1]
    (entry,) = printed(run_application(sys.executable, app, *arguments, "--out", tmp_path / "out", fake=FAKE, env=env))
    assert bytes.fromhex(logged("sent")[0]["data"]) == prepared["images"].tobytes()
    assert_same_detections(entry["detections"], build.predict(picture)[0]["detections"])
    assert Image.open(next((tmp_path / "out").iterdir())).size == (300, 200)


def test_a_camera_of_another_platform_is_a_message(masks, scene, tmp_path):
    scene(3, platform="RVC4")
    env = {
        **os.environ,
        "OAK_SCENE": str(tmp_path / "scene"),
        "OAK_WORKER": os.devnull,
        "DEPTHAI_LEVEL": "error",
        **sdk._settings(),
    }
    done = run_application(sys.executable, masks[1], fake=FAKE, env=env)
    assert (done.returncode, done.stderr.strip()) == (1, "error: this is an RVC4 device, and a blob runs only on RVC2")


def test_predict_on_a_camera_gives_what_the_simulator_does(shared, masks, scene):
    build, picture = masks[0], shared / "shapes/images/val/002.jpg"
    outputs = build.emulator.run(build.prepare({"images": picture}))
    scene(3, {name: array.astype("float16") for name, array in outputs.items()}, inputs=1)
    assert_same_detections(*(build.predict(picture, device=device)[0]["detections"] for device in ("oak", None)))
