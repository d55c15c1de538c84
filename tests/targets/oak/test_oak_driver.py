import json
import os

import numpy as np
import pytest
from onnx import helper

from edgedeploy.devices import api
from edgedeploy.runtime import on_device
from edgedeploy.support.errors import EdgeDeployError, MissingError, UsageError
from edgedeploy_myriad.devices import hosted
from edgedeploy_oak.camera import camera_frame
from edgedeploy_oak.discovery import Camera, choose
from tests.support.blobs import ANSWERS, FEED, ODD_NAME, altered, built
from tests.support.cli import cli
from tests.support.models import normal

both_majors = pytest.mark.parametrize("major", [2, 3])
GRID = {ODD_NAME: np.arange(56, dtype="float16").reshape(1, 7, 2, 4)}


@both_majors
def test_run_sends_each_input_in_the_blobs_type_and_shapes_the_results(scene, arithmetic, major):
    logged = scene(major, ANSWERS, inputs=2)
    outputs = arithmetic.run(FEED, device="oak")
    sent = {entry["sent"]: bytes.fromhex(entry["data"]) for entry in logged("sent")}
    assert sent["x"][:6] == bytes.fromhex("0038 00bd b05c")  # 0.5, -1.25 and 300 in FP16
    assert sent["n"][:8] == bytes.fromhex("70110100 fdffffff")
    assert {name: (array.dtype.name, array.tolist()) for name, array in outputs.items()} == {
        "twice": ("float32", [[1, -2.5, 600]]),
        "next": ("int32", [[70001, -2]]),
    }
    assert [entry["opened"] for entry in logged("opened")] == ["192.0.2.7"]
    assert logged("closed")


@both_majors
def test_bench_times_each_run_that_the_device_answered(scene, arithmetic, major):
    logged = scene(major, ANSWERS, inputs=2)
    timing = api.bench(arithmetic, "oak://18443010", 5)
    assert (len(timing.latencies_ms), timing.device) == (5, "OAK (RVC2) at 192.0.2.7")
    assert len(logged("sent")) == 2 * (3 + 5 + 5)  # warm-up, latency, throughput


@both_majors
def test_the_camera_streams_frames_of_the_builds_contract_and_is_released(scene, vision, major):
    logged = scene(major, GRID)
    frames = list(on_device.stream(vision, "oak", 3))
    assert [frame[ODD_NAME].tolist() for frame in frames] == [GRID[ODD_NAME].tolist()] * 3
    assert logged("closed")
    if major == 3:
        assert logged("frames") == [{"frames": [64, 32, "BGR888p", "LETTERBOX"]}]
    else:
        nodes = {node["name"] for _, node in logged("opened")[0]["pipeline"]["nodes"]}
        assert nodes == {"ColorCamera", "ImageManip", "NeuralNetwork", "XLinkOut"}


@both_majors
def test_the_camera_pads_with_the_models_own_grey_and_the_command_prints_what_is_found(scene, tmp_path, major):
    task = {"kind": "classification", "labels": ["cat", "dog"]}
    image = {"scale": 255, "resize": "letterbox", "fill": 114}
    nodes = [helper.make_node("Conv", ["x", "w"], ["y"])]
    build = built(
        tmp_path,
        nodes,
        {"x": normal(1, 3, 8, 8)},
        ["y"],
        {"w": normal(2, 3, 8, 8)},
        task=task,
        **{"inputs.x.image": image},
    )
    logged = scene(major, {"y": np.float16([0.25, 0.75]).reshape(1, 2, 1, 1)})
    done = cli("run", build.folder, "--device", "oak", "--camera", "--frames", 1)
    assert json.loads(done.out.splitlines()[0])["classes"][0] == {"label": "dog", "score": 0.75, "class": 1}
    if major == 3:
        assert (logged("frames")[0]["frames"], logged("resized")) == ([32, 18, "BGR888p", "CROP"], [{"resized": 192}])
    else:
        assert '"bgRed": 114' in json.dumps(logged("opened")[0]["pipeline"])


def test_a_camera_that_is_unplugged_ends_the_stream_with_the_cause(scene, vision):
    scene(2, GRID, unplugged_after=1)
    with pytest.raises(MissingError, match="Communication exception"):
        list(on_device.stream(vision, "oak", None))


@pytest.mark.parametrize(
    ("major", "address", "behaviour", "words"),
    [
        (2, "oak", {"cameras": []}, "no OAK camera was found"),
        (3, "oak", {"cameras": [["77", "192.0.2.9", "RVC4", "BOOTLOADER"]]}, r"RVC4 device \(OAK 4\)"),
        (3, "oak://192.0.2.9", {"cameras": [], "platform": "RVC4"}, "RVC4 device"),
        (2, "oak://192.0.2.9", {"cameras": [], "unreachable": True}, "Cannot find any device"),
        (2, "oak", {"silent": True}, r"device-timeout.*no result within 0\.2 s"),
        (3, "oak", {"silent": True}, r"device-timeout.*no result within 0\.2 s"),
        (2, "oak", {"answers": ANSWERS | {"twice": np.int32([1, 2, 3])}}, "gave 0 values for 'twice'"),
    ],
)
def test_a_device_that_cannot_answer_is_an_error_with_advice(
    scene, arithmetic, monkeypatch, major, address, behaviour, words
):
    monkeypatch.setattr(hosted, "READ_SECONDS", 0.2)
    scene(major, **behaviour)
    with pytest.raises(MissingError, match=rf"(?s){words}.*hint: "):
        arithmetic.run(FEED, device=address)


def test_an_address_that_discovery_did_not_see_is_probed_by_connecting(scene):
    scene(cameras=[], unreachable=True)
    with pytest.raises(MissingError, match="Cannot find any device"):
        api.probe("oak://192.0.2.9")


def test_a_camera_is_chosen_by_id_or_ip_and_otherwise_the_first_free_one():
    new, busy = Camera("A4", "192.0.2.4", "X_LINK_RVC4"), Camera("B2", "1.2", "X_LINK_MYRIAD_X", "X_LINK_BOOTED")
    found = [new, busy, Camera("C2", "1.3", "X_LINK_MYRIAD_X"), Camera("D2", "192.0.2.5", "X_LINK_MYRIAD_X")]
    assert [choose(address, found).handle for address in ("oak", "oak://d2")] == ["C2", "192.0.2.5"]
    refusals = {"oak://B2": "in use", "oak://192.0.2.4": "OAK 4", "oak://E": "in reach: oak://A4", "oak": "name one"}
    for address, words in refusals.items():
        with pytest.raises(EdgeDeployError, match=words):
            choose(address, found, only_one=True)


def test_a_build_that_the_camera_cannot_feed_is_refused_before_any_search(arithmetic, vision):
    (port,) = vision.manifest.inputs

    def taking(**fields):
        return altered(vision, inputs=(port.model_copy(update=fields),))

    cases = {
        "it takes 'x', 'n'": arithmetic,
        "not a frame": taking(image=None),
        "a batch of 2": taking(shape=(2, 3, 32, 64)),
        "interleaved": taking(image=port.image.model_copy(update={"layout": "nhwc"})),
        "larger than 1920x1080": taking(image=port.image.model_copy(update={"width": 2000})),
        "14 shaves": altered(vision, details={"shaves": 14}),
    }
    for words, build in cases.items():
        with pytest.raises(UsageError, match=words):
            camera_frame(build)


@pytest.mark.hardware
def test_a_real_oak_agrees_with_the_source_and_streams(arithmetic, vision):
    address = os.environ.get("EDGEDEPLOY_TEST_OAK") or pytest.skip("set EDGEDEPLOY_TEST_OAK to oak or oak://ID")
    for build in (arithmetic, vision):
        inputs, expected = build.sample()
        assert all(check.passed for check in build.judge(expected, build.run(inputs, device=address)))
    assert len(api.bench(vision, address, 10).latencies_ms) == 10
    assert len(list(on_device.stream(vision, address, 3))) == 3


@both_majors
def test_no_input_of_several_drops_a_request(scene, arithmetic, major):
    logged = scene(major, ANSWERS, inputs=2)
    api.bench(arithmetic, "oak", 5)
    entries = [entry["entry"] for entry in logged("entry")]
    if major == 2:
        (network,) = [node for _, node in logged("opened")[0]["pipeline"]["nodes"] if node["name"] == "NeuralNetwork"]
        entries = [[port["blocking"], port["queueSize"]] for _, port in network["ioInfo"] if port["group"] == "inputs"]
    assert entries == [[True, 4], [True, 4]]


def test_depthai_3_gets_a_tensor_of_rank_5_as_its_bytes(scene, tmp_path):
    feed = {"x": normal(1, 2, 2, 2, 3)}
    build = built(tmp_path, [helper.make_node("Tanh", ["x"], ["y"])], feed, ["y"], {})
    logged = scene(3, {"y": np.tanh(feed["x"]).astype("float16").reshape(1, -1)}, inputs=1)
    assert build.run(feed, device="oak")["y"].shape == (1, 2, 2, 2, 3)
    assert bytes.fromhex(logged("sent")[0]["data"])[:48] == feed["x"].astype("float16").tobytes()
