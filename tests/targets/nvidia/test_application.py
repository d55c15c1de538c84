import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from PIL import Image

import edgedeploy_nvidia
from edgedeploy import Build
from edgedeploy.packaging.api import package
from edgedeploy.packaging.simulation import simulate
from edgedeploy.standalone.results import rows_of
from edgedeploy.support.errors import UsageError
from edgedeploy_trt.scripts.build_engine import find_nvcc
from tests.support.detectors import assert_same_detections, auto_build, printed, run_application
from tests.support.environments import conda_environment
from tests.support.nvidia import build_model, dense_model, fake_machine, needs
from tests.support.simulation import film, simulated, simulation
from tests.support.tasks import constant_model, predicted
from tests.tasks.test_kinds import KINDS

# The Python, NumPy and OpenCV of each JetPack, and a target that has it.
JETPACKS = {
    4: ("3.6", "1.13.3", "4.1.1.26", "jetson-nano"),
    5: ("3.8", "1.17.4", "4.5.4.60", "jetson-xavier"),
    6: ("3.10", "1.21.5", "4.7.0.72", "jetson-orin"),  # the type stubs in the wheel of its own 4.8 need NumPy 1.22
}


def simulated_as_on(jetpack, app, camera, *flags):
    python, numpy, opencv, _ = JETPACKS[jetpack]
    from_pip = ["--only-binary=:all:", "--no-deps", f"numpy=={numpy}", f"opencv-python-headless=={opencv}", "pillow"]
    folder = conda_environment(f"jetpack{jetpack}", [f"python={python}"], from_pip)
    with pytest.MonkeyPatch.context() as patch, open(app.with_name("printed"), "w+b") as stdout:
        patch.setattr(sys, "executable", str(folder / "bin/python"))
        assert simulate(app, [camera], arguments=list(map(str, flags)), stdout=stdout)[0] == 0
        stdout.seek(0)
        return list(map(json.loads, stdout))


@pytest.mark.parametrize(("jetpack", "name"), [(4, "yolo11_seg"), (5, "yolo11_nms"), (6, "yolov8_pose")])
def test_the_application_runs_on_what_each_jetpack_ships(shared, tmp_path, jetpack, name):
    _, numpy, _, target = JETPACKS[jetpack]
    build, app = auto_build(shared, name, target, tmp_path, track=True, precision="fp32"), tmp_path / "app"
    package(build, "app", app)
    pictures = [Image.open(shared / f"shapes/images/val/00{n}.jpg").resize((480, 300)) for n in (2, 2, 3)]
    clip = film(tmp_path / "clip.mkv", pictures)
    entries = simulated_as_on(jetpack, app, clip, "--out", tmp_path / "results")
    for have, want in zip(entries, build.predict(clip), strict=True):
        assert_same_detections(have["detections"], want["detections"])
        assert sorted(each["track_id"] for each in have["detections"]) == sorted(
            each["track_id"] for each in want["detections"]
        )
    assert len(list((tmp_path / "results").iterdir())) == 3
    lines = map(Requirement, (app / "requirements.txt").read_text().splitlines())
    there = {
        each.name: each.specifier
        for each in lines
        if not each.marker or each.marker.evaluate({"platform_machine": "aarch64"})
    }
    assert (sorted(there), numpy in there["numpy"], "2.0" in there["numpy"]) == (["numpy", "pillow"], True, False)


@pytest.mark.parametrize(("target", "machine"), [("jetson-nano", ("8.2.1.8", 53)), ("jetson-orin", ("10.3.0", 87))])
def test_the_application_builds_its_engine_and_finds_what_predict_does(shared, tmp_path, target, machine):
    build, app = auto_build(shared, "yolo11", target, tmp_path, batch={"min": 1, "opt": 2, "max": 2}), tmp_path / "app"
    package(build, "app", app)
    pictures, env = [shared / f"shapes/images/val/00{n}.jpg" for n in (1, 2, 3)], os.environ | fake_machine(*machine)
    assert "there is no engine yet: run" in run_application(sys.executable, app, *pictures, env=env).stderr
    subprocess.run([sys.executable, "build_engine.py"], cwd=app, env=env, check=True)
    entries = printed(run_application(sys.executable, app, *pictures, "--out", "results", env=env))
    for have, want in zip(entries, build.predict(pictures), strict=True):
        assert_same_detections(have["detections"], want["detections"])
    assert "File exists" in run_application(sys.executable, app, *pictures, "--out", "results", env=env).stderr
    failed = run_application(sys.executable, app, pictures[0], "absent.jpg", env=env)
    assert (failed.returncode, len(failed.stdout.splitlines()), "absent.jpg" in failed.stderr) == (1, 1, True)


def test_four_cameras_share_a_batch_and_each_gets_its_own_results(shared, tmp_path):
    build, app = (
        auto_build(shared, "yolo11", "jetson-orin", tmp_path, batch=4, track=True, precision="fp32"),
        tmp_path / "app",
    )
    package(build, "app", app)
    clips = []
    for index, size in enumerate([(160, 100), (160, 160), (110, 160), (160, 90)]):
        pictures = [Image.open(shared / f"shapes/images/val/00{n}.jpg").resize(size) for n in (index, index, index + 4)]
        clips.append(film(tmp_path / f"{index}.mkv", pictures[: 3 - (index == 1)]))
    entries = printed(simulation(app, "--camera", *clips, "--report", tmp_path / "report.json"))
    for camera, clip in enumerate(clips):
        own = [each for each in entries if each["camera"] == camera]
        for number, (have, want) in enumerate(zip(own, build.predict(clip), strict=True)):
            assert (have["frame"], have["sequence"]) == (number, number)
            assert_same_detections(have["detections"], want["detections"])
            assert {each["track_id"] for each in have["detections"]} == {
                each["track_id"] for each in want["detections"]
            }
    assert json.loads((tmp_path / "report.json").read_text()).items() >= {"frames": 11, "engine_runs": 3}.items()

    streams = app / "gpu/streams.py"  # the simulation shows a missing wait, and refuses a call that it does not know
    text = streams.read_text()
    streams.write_text(text.replace('self._cuda.call("cuEventSynchronize", self._done)', "pass"))
    assert not any(each["detections"] for each in printed(simulation(app, "--camera", clips[0])))
    streams.write_text(text.replace("cuEventSynchronize", "cuEventQuery"))
    assert "uses CUDA's cuEventQuery, which cannot be simulated" in simulation(app, "--camera", clips[0]).stderr


def test_the_stand_in_for_the_driver_has_the_functions_of_cuda_h():
    header = (Path(needs(find_nvcc(), "nvcc")).resolve().parents[1] / "include/cuda.h").read_text()
    declared = {name: len(rest.split(",")) for name, rest in re.findall(r"CUDAAPI (\w+)\(([^)]*)\);", header)[::-1]}
    declared |= {
        symbol: declared.get(name) for name, symbol in re.findall(r"#define (cu\w+) +(?:\w+\()?(cu\w+)", header)
    }
    source = ast.parse((Path(edgedeploy_nvidia.__file__).parent / "stand_ins/cuda.py").read_text())
    functions = {node.name: node for node in source.body if isinstance(node, ast.FunctionDef)}
    (table,) = (node.value for node in source.body if isinstance(node, ast.AnnAssign) and node.target.id == "CALLS")
    own = {
        key.value: len(functions.get(getattr(value, "id", ""), value).args.args)
        for key, value in zip(table.keys, table.values, strict=True)
    }
    assert own == {name: declared.get(name) for name in own}


def test_a_build_that_cannot_be_lowered_again_is_decoded_on_the_host(shared, tmp_path, monkeypatch):
    def refuse(*arguments, **keywords):
        raise UsageError("stored-code", "it runs code")

    monkeypatch.setattr("edgedeploy_nvidia.app.lowered_again", refuse)
    build, picture = auto_build(shared, "yolo11", "jetson-orin", tmp_path), shared / "shapes/images/val/002.jpg"
    package(build, "app", app := tmp_path / "app")
    assert "onnxruntime" in (app / "requirements.txt").read_text()
    assert_same_detections(simulated(app, picture)[0]["detections"], build.predict(picture)[0]["detections"])


def test_a_build_that_takes_no_picture_has_no_application(tmp_path):
    with pytest.raises(UsageError, match="build with --auto"):
        package(build_model(tmp_path, dense_model(), "jetson-orin"), "app", tmp_path / "app")
    assert not (tmp_path / "app").exists()


@pytest.mark.parametrize("kind", ["keypoints", "depth", "embedding", "text"])
def test_each_kind_of_result_is_given_and_drawn_under_the_oldest_python(tmp_path, kind):
    (keys, output, _), app = KINDS[kind], tmp_path / "app"
    expected = predicted(constant_model(tmp_path, {"y": output}), "jetson-nano", task=keys, **{"inputs.x.image": {}})
    package(Build.open(tmp_path / "out"), "app", app)
    (entry,) = simulated_as_on(4, app, tmp_path / "a.png", "--out", tmp_path / "results")
    assert rows_of(entry) == rows_of(expected)
