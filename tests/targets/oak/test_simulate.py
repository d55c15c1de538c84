"""`edgedeploy simulate`: on a packaged application, on a user's changes to it, and on programs of their own."""

import ast
import inspect
import json
import re
import shutil
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import edgedeploy
from edgedeploy.packaging import simulation as core
from edgedeploy.packaging.api import package
from edgedeploy.packaging.proof import prove_application
from edgedeploy.support.errors import ModelError
from edgedeploy_oak import sdk
from tests.support.cascades import FINDER, cascade, tiles
from tests.support.cli import cli
from tests.support.detectors import printed
from tests.support.simulation import film, simulated, simulation
from tests.targets.oak.test_stubs import methods

START = """
import depthai as dai
pipeline = dai.Pipeline()
camera = pipeline.create(dai.node.Camera).build()
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulate")
    package(edgedeploy.build(cascade(folder, **FINDER, track=True), "oak-d", folder / "build"), "app", folder / "app")
    film(folder / "clip.avi", [tiles()] * 30)
    return folder


@pytest.fixture
def app(original, tmp_path):
    return shutil.copytree(original / "app", tmp_path / "app")


@pytest.fixture
def clip(original):
    return original / "clip.avi"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def own_program(app, text, start=START):
    (app / "main.py").write_text(start + textwrap.dedent(text))
    return app


def test_every_frame_gives_one_line_with_its_number_and_time(app, clip, tmp_path):
    done = simulation(app, "--camera", clip, "--report", tmp_path / "report.json")
    entries, report = printed(done), json.loads((tmp_path / "report.json").read_text())
    assert [(each["frame"], each["sequence"]) for each in entries] == [(n, n) for n in range(30)]
    np.testing.assert_allclose(np.diff([each["timestamp"] for each in entries]), 0.1, atol=1e-4)
    assert (report["frames"], report["bytes_to_device_per_frame"]) == (30, 0)
    assert 0 < report["bytes_from_device_per_frame"] < 3000
    assert done.stderr.startswith("Simulated 30 frames; no device was used.")


def test_frames_come_back_only_to_be_drawn(app, clip, tmp_path):
    simulated(app, clip, "--report", tmp_path / "report.json", "--", "--out", tmp_path / "out")
    assert json.loads((tmp_path / "report.json").read_text())["bytes_from_device_per_frame"] > 160 * 80 * 3
    assert [Image.open(each).size for each in (tmp_path / "out").iterdir()] == [(160, 80)] * 30


def test_several_cameras_give_their_own_results(app, clip, tmp_path):
    small = film(tmp_path / "small.avi", [tiles().resize((80, 60))] * 4)
    entries = simulated(app, clip, "--camera", small)
    for camera, (count, right) in enumerate([(30, 160), (4, 80)]):
        own = [each for each in entries if each["camera"] == camera]
        assert [(each["frame"], round(each["detections"][1]["box"][2])) for each in own] == [
            (n, right) for n in range(count)
        ]


def test_the_hosts_time_is_that_of_the_applications_own_code(app, clip, tmp_path):
    def host_ms(*words):
        simulated(app, clip, "--report", tmp_path / "report.json", *words)
        return json.loads((tmp_path / "report.json").read_text())["host_ms_per_frame"]

    spin = "start = time.thread_time(); time.sleep(0.02)\n                while time.thread_time() < start + 0.02: pass"
    before = host_ms()
    edit(app / "standalone/application/command.py", "import sys", "import sys, time")
    edit(
        app / "standalone/application/command.py", "picture = entry.pop", f"{spin}\n                picture = entry.pop"
    )
    assert [host_ms() - before, host_ms("--camera", clip) - before] == pytest.approx([20, 20], abs=8)


def test_it_gives_its_results_to_a_loop_of_the_users(app, clip):
    (app / "main.py").rename(app / "detector.py")
    own_program(
        app, "for entry in detector.results(with_pictures=True): print(entry['picture'].width)", "import detector\n"
    )
    assert simulated(app, clip) == [160] * 30


def test_a_lost_camera_is_opened_again_and_its_tracks_get_new_numbers(app, clip):
    stop = "for entry in reader: yield entry; entry['sequence'] == 2 and pipeline.stop()"
    edit(app / "main.py", "yield from reader", stop)
    done = simulation(app, "--camera", clip)
    entries = printed(done)
    assert [each["frame"] for each in entries] == list(range(len(entries)))
    assert (entries[-1]["sequence"], "is lost" in done.stderr) == (29, True)
    assert [sorted(each["track_id"] for each in entries[n]["detections"]) for n in (0, -1)] == [[1, 2], [3, 4]]


def test_a_camera_that_stays_away_is_an_error(app, clip):
    stop = "yield next(iter(reader)); dai.Device.getPlatform = lambda self: dai.Platform.RVC4; raise TimeoutError"
    edit(app / "main.py", "yield from reader", stop)
    edit(app / "oak/cameras.py", "RECONNECT_SECONDS = 60", "RECONNECT_SECONDS = 1")
    done = simulation(app, "--camera", clip)
    assert (done.returncode, len(done.stdout.splitlines())) == (1, 1)
    assert "error: camera 0 is not back after 1 s: this is an RVC4 device" in done.stderr


@pytest.mark.parametrize(
    "loop",
    [
        "pipeline.start()\nwhile True: print(len(queue.get().detections))",
        "pipeline.start()\nwhile pipeline.isRunning():\n    if found := queue.tryGet(): print(len(found.detections))",
        "queue.addCallback(lambda found: print(len(found.detections)))\npipeline.run()",
    ],
)
def test_a_program_in_luxonis_own_idiom_gets_every_frame_and_ends(app, clip, loop):
    text = """
    network = pipeline.create(dai.node.DetectionNetwork).build(camera, dai.NNArchive(__file__[:-7] + "model.tar.xz"))
    network.setNumInferenceThreads(2)
    queue = network.out.createOutputQueue(1)
    """
    assert simulated(own_program(app, textwrap.dedent(text) + loop), clip) == [2] * 30


def test_a_host_node_of_the_users_is_counted_as_the_link_is(app, clip, tmp_path):
    text = """
    class Width(dai.node.HostNode):
        def process(self, frame):
            print(frame.getWidth())

    pipeline.create(Width).link_args(camera.requestOutput((40, 40), dai.ImgFrame.Type.BGR888p))
    pipeline.run()
    """
    assert simulated(own_program(app, text), clip, "--report", tmp_path / "r.json") == [40] * 30
    assert 4800 < json.loads((tmp_path / "r.json").read_text())["bytes_from_device_per_frame"] < 6000


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("try: pipeline.create(dai.node.VideoEncoder)\nexcept BaseException: pass", "the node VideoEncoder"),
        ("pipeline.create(dai.node.AutoCalibration)", "the node AutoCalibration"),
        ("pipeline.create(dai.node.HostCamera)", "the node HostCamera"),
        ("camera.raw", "Camera.raw"),
        ("dai.DeviceBootloader.getAllAvailableDevices()", "DeviceBootloader.getAllAvailableDevices"),
        (
            "pipeline.create(dai.node.Script).setScript('import numpy'); camera.requestOutput((8, 8)); pipeline.run()",
            "no module numpy",
        ),
        (
            "network = pipeline.create(dai.node.NeuralNetwork)\n"
            "network.build(camera.requestOutput((8, 8)), dai.NNArchive(__file__[:-7] + 'model.tar.xz'))\n"
            "pipeline.run()",
            "gets a 8x8 NV12 frame",
        ),
    ],
)
def test_what_cannot_be_simulated_is_refused_by_name(app, clip, text, words):
    done = simulation(own_program(app, text), "--camera", clip)
    assert (done.returncode, "error[" in done.stderr, words in done.stderr) == (1, True, True), done.stderr


def test_the_applications_own_failure_is_the_commands(app, clip, tmp_path):
    done = simulation(own_program(app, "raise SystemExit(7)"), "--camera", clip, "--report", tmp_path / "r.json")
    assert (done.returncode, (tmp_path / "r.json").exists()) == (7, False)


def test_a_simulation_waits_for_a_network_that_the_application_has_left_running(app, clip, monkeypatch):
    ended = []
    monkeypatch.setattr(core.Hardware, "run", lambda _: ended.append(time.sleep(0.5)))
    leaving = "import simulated_worker as worker\nworker.ask('cameras')\nworker._own.connection.send(['run'])\nexit(7)"
    assert (core.simulate(own_program(app, leaving, ""), [clip]), ended) == ((7, None), [None])


def test_cameras_that_a_program_leaves_open_are_closed_as_it_ends(app, clip):
    (app / "main.py").rename(app / "detector.py")
    text = """
    import atexit, threading, detector
    next(kept := detector.results(devices=["0", "1"]))
    def readers(): return sum("(read)" in each.name for each in threading.enumerate())
    print(readers()), atexit._run_exitfuncs(), print(readers())
    """
    assert simulated(own_program(app, text, ""), clip, "--camera", clip) == [2, 0]


CRASH = "import ctypes\nctypes.string_at(0)\n"


def test_a_crash_shows_the_line_that_the_application_was_on(app, clip):
    done = simulation(own_program(app, CRASH, ""), "--camera", clip)
    assert (done.returncode, 'main.py", line 2' in done.stderr) == (1, True)
    assert "error[application-crashed]: the application crashed: Segmentation fault" in done.stderr


def test_a_crash_while_an_application_is_proven_leaves_its_log(original, app):
    with pytest.raises(ModelError, match="Segmentation fault") as raised:
        prove_application(edgedeploy.Build.open(original / "build"), own_program(app, CRASH, ""))
    assert 'main.py", line 2' in raised.value.log.read_text()


def test_bad_input_is_refused_before_anything_runs(original, app, clip):
    assert "package" in cli("simulate", original / "build", "--camera", clip).err
    assert "missing-file" in cli("simulate", app, "--camera", "gone.mp4").err
    assert "bad-video" in cli("simulate", app, "--camera", shutil.copy(app / "main.py", app / "a.mp4")).err
    assert "out-exists" in cli("simulate", app, "--camera", clip, "--report", app / "main.py").err


def test_it_needs_no_depthai_of_the_users(app, clip, monkeypatch, tmp_path):
    monkeypatch.setattr(sdk, "_has_host_nodes", lambda: False)
    with (tmp_path / "out").open("wb") as out:
        status, report = core.simulate(app, [clip], stdout=out)
    assert (sdk.simulator()[0], status, report["frames"]) == (sdk.DEPTHAI_3.python, 0, 30)


def test_the_stand_ins_have_only_methods_of_the_sdk_with_its_parameters():
    trees = [ast.parse(path.read_text()) for path in Path(inspect.getfile(sdk)).with_name("stand_ins").glob("*.py")]
    dai, checked = pytest.importorskip("depthai"), 0
    for owner, name, parameters, _ in (each for tree in trees for each in methods(tree)):
        if (real := dai.Device if owner == "Device" else getattr(dai.node, owner, None)) and name[0] != "_":
            known = re.findall(r"[(\s](\w+): ", getattr(real, name).__doc__)  # pybind11 lists every overload there
            assert {*parameters} <= {"self", "cls", *known}, (owner, name)
            checked += 1
    assert checked > 20
