"""Identities and positions, for objects whose paths and distances are known."""

import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

import edgedeploy
from edgedeploy.packaging.api import package
from edgedeploy.standalone.locating import locate
from edgedeploy.standalone.tracking import Tracker
from tests.support.cascades import COLOR, FINDER, cascade, tiles
from tests.support.cli import cli
from tests.support.detectors import printed, run_application
from tests.support.nvidia import fake_machine
from tests.support.processes import peak_memory


def at(x, y=0, label=0, score=0.9):
    return {"box": [x, y, x + 20, y + 20], "class": label, "score": score}


def identities(frames):
    """`frames` has each frame's detections by its number."""
    tracker = Tracker(0.5)
    for number, detections in frames.items():
        tracker.update(detections, number)
    return {tuple(each["track_id"] for each in detections) for detections in frames.values() if detections}


def test_objects_that_cross_keep_their_identities():
    random = np.random.default_rng(0)
    paths = {n: [at(4 * n + random.normal(0, 0.5)), at(160 - 4 * n + random.normal(0, 0.5), 3)] for n in range(40)}
    assert identities(paths) == {(1, 2)}


@pytest.mark.parametrize("is_left_out", [False, True])
@pytest.mark.parametrize(("gap", "expected"), [(30, {(1,)}), (31, {(1,), (2,)})])
def test_a_moving_object_is_known_again_after_a_gap_of_thirty_frames(gap, expected, is_left_out):
    frames = {n: [] if 20 <= n < 20 + gap else [at(3 * n)] for n in range(60)}
    assert identities({n: each for n, each in frames.items() if each or not is_left_out}) == expected


def test_a_fast_object_a_weak_frame_and_a_flickering_class_keep_the_identity():
    assert identities({n: [at(22 * n)] for n in range(10)}) == {(1,)}
    assert identities({n: [at(n, label=int(n == 4), score=0.3 if n == 6 else 0.9)] for n in range(10)}) == {(1,)}


def test_an_object_elsewhere_is_another():
    assert identities({0: [at(0)], 1: [at(200)], 2: []}) == {(1,), (2,)}


def position(depth, fov=90, **more):
    locate([found := {"box": [60, 10, 100, 50]} | more], depth, (100, 100), fov)
    return found.get("position")


def test_a_position_is_that_of_the_object_and_not_of_its_background_or_of_stray_pixels():
    depth = np.full((100, 100), 9000, np.uint16)
    depth[18:42, 68:92] = np.random.default_rng(0).choice([2000, 0, 65535, 300], (24, 24), p=[0.5, 0.2, 0.2, 0.1])
    assert position(depth) == position(depth[::2, ::2]) == [1.2, -0.8, 2]
    assert position(depth, None) == [None, None, 2]
    ring = np.ones((40, 40), bool)
    ring[8:32, 8:32] = False
    assert position(depth, mask=ring)[2] == 9


def test_a_hole_in_the_depth_gives_no_position():
    depth = np.full((100, 100), 9000, np.uint16)
    depth[21:39, 71:89] = 0
    assert position(depth) is None


def film(path, frames, size=(160, 80)):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 30, size)
    for _ in range(frames):
        video.write(np.asarray(tiles().resize(size))[..., ::-1].copy())
    video.release()
    return path


def depth_map(path, millimetres, shape=(80, 160), dtype=np.uint16):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(np.full(shape, millimetres, dtype)).save(path)
    return path


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracking")
    return edgedeploy.build(cascade(folder, **FINDER, track=True, locate=True), "oak-d", folder / "out")


def test_a_recipe_of_one_model_tracks_each_video_apart_and_takes_the_lens_from_its_profile(build, tmp_path):
    videos = [film(tmp_path / name, 2) for name in ("a.avi", "b.avi")]
    entries = build.predict(videos, depth=depth_map(tmp_path / "depth.png", 2000))
    assert [[each["track_id"] for each in entry["detections"]] for entry in entries] == [[1, 2]] * 4
    assert entries[0]["detections"][1]["position"] == pytest.approx([np.tan(np.radians(33)), 0, 2], abs=0.002)
    printed = cli("predict", build.folder, videos[0], "--depth", tmp_path / "depth.png", "--fov", 90, "--json").json
    assert printed[1]["detections"][0]["position"] == pytest.approx([-1, 0, 2], abs=0.002)


def test_a_folder_of_depth_goes_by_the_frames_numbers_or_the_pictures_names(build, tmp_path):
    for number in range(11):
        depth_map(tmp_path / f"depth/{number}.png", 1000 * (number + 1))
    entries = build.predict(film(tmp_path / "a.avi", 11), depth=tmp_path / "depth")
    assert [entry["detections"][0]["position"][2] for entry in entries] == list(range(1, 12))
    tiles().save(tmp_path / "7.jpg")
    assert build.predict(tmp_path / "7.jpg", depth=tmp_path / "depth")[0]["detections"][0]["position"][2] == 8


def test_depth_that_does_not_fit_is_refused_with_its_cause(build, tmp_path):
    def error(depth):
        outcome = cli("predict", build.folder, film(tmp_path / "a.avi", 2), "--depth", depth, "--json")
        assert outcome.code == 2
        return outcome.json["error"]["message"]

    assert "has 8 bits" in error(depth_map(tmp_path / "a.png", 9, dtype=np.uint8))
    assert "is 80x80, and a.avi is 160x80" in error(depth_map(tmp_path / "a.png", 9, (80, 80)))
    assert "has 1 depth maps, and a.avi has more frames" in error(depth_map(tmp_path / "few/0.png", 9).parent)
    assert "no detection has a position" in cli("predict", build.folder, tmp_path / "a.avi").err
    stick = edgedeploy.Build(build.folder, build.manifest.model_copy(update={"target": "ncs2"}))
    with pytest.raises(edgedeploy.EdgeDeployError, match="no-depth"):
        package(stick, "app", tmp_path / "app")


def test_an_application_tracks_through_pictures_and_videos(tmp_path):
    build = edgedeploy.build(cascade(tmp_path, **FINDER, track=True), "jetson-nano", tmp_path / "out")
    package(build, "app", app := tmp_path / "app")
    env = os.environ | fake_machine("8.2.1.8", 53)
    subprocess.run([sys.executable, "build_engine.py"], cwd=app, env=env, check=True)
    entries = printed(run_application(sys.executable, app, tmp_path / "tiles.png", env=env))
    entries += printed(run_application(sys.executable, app, *[film(tmp_path / "a.avi", 2)] * 2, env=env))
    assert [[each["track_id"] for each in entry["detections"]] for entry in entries] == [[1, 2]] * 5


def test_a_video_of_ten_times_the_frames_takes_no_more_memory(tmp_path):
    later = {"task": {"kind": "embedding"}, "crops": "halves"}
    models = {"halves": FINDER | {"track": True, "locate": True}, "color": COLOR | later}
    edgedeploy.build(cascade(tmp_path, models=models), "jetson-orin", tmp_path / "out")
    depth = depth_map(tmp_path / "depth.png", 2000)

    def peak(frames):
        video = film(tmp_path / f"{frames}.avi", frames, (320, 160))
        return peak_memory("predict", tmp_path / "out", video, "--depth", depth, "--out", tmp_path / "drawn", "--json")

    assert peak(300) <= 1.01 * max(peak(30) for _ in range(3))  # equal runs differ by up to 0.7%
