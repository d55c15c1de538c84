"""The simulator, on blobs that others compiled and ran on cameras, and on damaged ones."""

import dataclasses
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import edgedeploy
from edgedeploy.graph.load import load
from edgedeploy.graph.runner import Runner
from edgedeploy.support.distance import relative_error
from edgedeploy_myriad.artifact.blob import Address, Region, read_blob
from edgedeploy_myriad.simulator import Simulator, StageFault, UnknownStage
from tests.support.cli import cli
from tests.support.myriad import Sketch, build_sketch, compile_graph
from tests.support.processes import with_the_usual_allocator
from tests.support.projects import by_ort

PUBLISHED_ERROR = 0.005


def feed_for(blob, seed=0):
    numbers = np.random.default_rng(seed)
    return {
        port.name: (numbers.random(port.model_shape) * (255 if port.dtype == "uint8" else 1)).astype(port.dtype)
        for port in blob.inputs
    }


def photo(shared, height, width):
    picture = Image.open(shared / "images/astronaut.png").convert("RGB").resize((width, height))
    return np.asarray(picture).transpose(2, 0, 1)[None].copy()


def run_file(path, feed, folder):
    np.savez(folder / "in.npz", **feed)
    done = cli("run", path, "--inputs", folder / "in.npz", "--out", folder / "out.npz")
    assert (done.code, "No device was used" in done.out) == (0, True), done.err
    return dict(np.load(folder / "out.npz"))


def test_every_published_blob_of_format_6_runs_and_an_older_one_is_refused_by_name(shared, tmp_path):
    paths = sorted((shared / "blobs").glob("*.blob"))
    (old,) = [path for path in paths if "2020.1" in path.name]
    done = cli("run", old, "--inputs", shared / "images/camera.png")
    assert (done.code, "its format, 5.0, is older" in done.err) == (2, True)
    for path in set(paths) - {old}:
        outputs = run_file(path, feed_for(read_blob(path)), tmp_path)
        assert outputs and all(np.isfinite(array).all() for array in outputs.values()), path.name


@pytest.mark.parametrize(("height", "width"), [(180, 320), (360, 640)])
def test_the_published_yunet_and_its_nms_match_their_sources(shared, tmp_path, height, width):
    folder, frame = shared / "blobs", photo(shared, height, width)
    source = onnx.load(folder / "face_detection_yunet.onnx")
    expected = by_ort(source, {"input": frame.astype("float32")})
    got = run_file(folder / f"face_detection_yunet_{height}x{width}_sh4.blob", {"input": frame}, tmp_path)
    assert max(relative_error(expected[name].reshape(got[name].shape), got[name]) for name in got) < PUBLISHED_ERROR
    if height == 180:  # this blob was compiled with a threshold of 0.6, which its source lacks
        rows = by_ort(onnx.load(folder / "postproc_yunet_top50_180x320.onnx"), got)["dets"]
        found = run_file(folder / "postproc_yunet_top50_th60_180x320_sh4.blob", got, tmp_path)["dets"]
        assert found.shape == (1, 15)
        assert relative_error(rows[rows[:, -1] > 0.6], found) < PUBLISHED_ERROR


def test_the_published_point_cloud_matches_its_source(shared, tmp_path):
    depth = np.random.default_rng(0).integers(300, 4000, (1, 1, 400, 640), "uint16").view("uint8")
    source = load(shared / "blobs/pointcloud_640x400_simplified.onnx")
    got = run_file(shared / "blobs/pointcloud_640x400.blob", {"0": depth}, tmp_path)
    assert relative_error(Runner(source)({"0": depth})["82"], got["82"]) < PUBLISHED_ERROR


def test_the_published_face_landmarks_match_their_source(shared, tmp_path):
    frame = photo(shared, 192, 192)
    source = pytest.importorskip("ai_edge_litert.interpreter").Interpreter(
        str(shared / "cases/models/face_landmark/model.tflite")
    )
    source.allocate_tensors()
    source.set_tensor(source.get_input_details()[0]["index"], np.float32(frame.transpose(0, 2, 3, 1) / 255))
    source.invoke()
    got = run_file(shared / "blobs/face_landmark_2021.4_6shave.blob", {"input_1": frame}, tmp_path)
    for port in source.get_output_details():
        assert relative_error(source.get_tensor(port["index"]), got[port["name"]]) < PUBLISHED_ERROR


def small_blob(folder):
    sketch = Sketch(lambda op, s: op.Sigmoid(op.Tanh(op.Conv(s.f(1, 3, 8, 8), s.w(4, 3, 3, 3)))))
    return read_blob(compile_graph(sketch.graph, sketch.feeds, folder).folder / "model.blob"), sketch.feeds


def test_a_read_of_memory_that_nothing_wrote_is_caught(tmp_path):
    blob, feed = small_blob(tmp_path)
    with pytest.raises(StageFault, match=r"stage \d+ \(\w+\) reads memory that nothing wrote"):
        Simulator(dataclasses.replace(blob, stages=tuple(each for each in blob.stages if not each.tasks)))(feed)


def test_a_tensor_past_the_end_of_its_memory_is_caught(tmp_path):
    blob, feed = small_blob(tmp_path)
    *others, last = blob.stages
    moved = dataclasses.replace(last.buffers[-1], data=Address(Region.OUTPUT, blob.output_bytes - 2))
    with pytest.raises(StageFault, match="lies outside the output memory"):
        Simulator(
            dataclasses.replace(blob, stages=(*others, dataclasses.replace(last, buffers=(*last.buffers[:-1], moved))))
        )(feed)


def test_a_stage_that_the_simulator_lacks_is_refused_by_name(tmp_path):
    blob, _ = small_blob(tmp_path)
    with pytest.raises(UnknownStage, match="stage 1 is a Proposal"):
        Simulator(dataclasses.replace(blob, stages=(dataclasses.replace(blob.stages[0], code=64),)))


def test_tensors_are_stored_in_fp16_and_in_32_bit_integers(tmp_path):
    sketch = Sketch(lambda op, s: (op.Exp(s.feed(np.float32([0.001, 12]))), s.feed(np.int32([2**30, 3])) * 4))
    blob = read_blob(
        compile_graph(sketch.graph, {"x0": np.float32([0, 1]), "x1": np.int32([1, 2])}, tmp_path).folder / "model.blob"
    )
    outputs = Simulator(blob)(sketch.feeds)
    assert (outputs["y0"].tolist(), outputs["y1"].tolist()) == ([1 + 2**-10, np.inf], [0, 12])


def test_a_batch_runs_through_the_blobs_own_loop(tmp_path, monkeypatch):
    monkeypatch.setattr("edgedeploy_myriad.lowering.kernels.WINDOWS", {})  # the engine needs no loop

    def draw(op, s):
        x = op.Conv(s.f(3, 2, 5, 12), s.w(2, 2, 1, 3), pads=[0, 0, 0, 1], strides=[2, 2])
        return op.Conv(x, s.w(2, 2, 2, 4), strides=[3, 3])

    sketch = Sketch(draw)
    build = build_sketch(sketch, tmp_path)
    assert 119 in read_blob(build.artifact).stage_codes  # LoopStart
    assert relative_error(sketch.run()["y0"], build.run(sketch.feeds)["y0"]) < 2e-3


DAMAGE = """
import random, resource, struct, sys
import numpy as np
from edgedeploy.support.errors import EdgeDeployError
from edgedeploy_myriad.emulator import emulator
from pathlib import Path

resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
whole, path, chance, ran = Path(sys.argv[1]).read_bytes(), Path(sys.argv[2]), random.Random(0), 0
stages_at, constants_at = struct.unpack_from("<2I", whole, 124)
for _ in range(400):
    damaged = bytearray(whole)
    for _ in range(chance.randint(1, 3)):
        word = chance.choice([0, 1, 9, 2**31, 2**31 - 1, 2**32 - 1, chance.getrandbits(32), chance.getrandbits(12)])
        end = chance.choice([stages_at, constants_at, len(whole)])
        struct.pack_into("<I", damaged, 4 * chance.randrange(13, end // 4), word)
    path.write_bytes(damaged)
    try:
        found = emulator(path, None)
        found.run({port.name: np.zeros(port.shape, port.dtype) for port in found.inputs})
        ran += 1
    except EdgeDeployError as error:
        assert error.hint and error.code in ("bad-blob", "unknown-stage", "run-failed", "out-of-memory"), error
print(ran)
"""


def test_a_damaged_blob_runs_or_is_refused_under_a_memory_cap(tmp_path):
    def draw(op, s):
        x = op.MaxPool(op.Conv(op.Conv(s.f(2, 3, 8, 8), s.w(4, 3, 3, 3)), s.w(4, 4, 1, 1)), kernel_shape=[2, 2])
        return op.Softmax(op.Tile(op.Pad(x, [0, 0, 1, 1, 0, 0, 0, 0], mode="edge"), [1, 1, 2, 1]), axis=1)

    build = build_sketch(Sketch(draw), tmp_path)
    command = [sys.executable, "-c", DAMAGE, build.artifact, tmp_path / "damaged.blob"]
    env = with_the_usual_allocator() | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=env)
    assert done.returncode == 0, done.stderr
    assert 20 < int(done.stdout) < 380  # some damage is harmless, and some is not


@pytest.mark.hardware
def test_a_real_device_gives_what_the_simulator_gives():
    from tools.random_models import random_model

    address = os.environ.get("EDGEDEPLOY_TEST_OAK") or os.environ.get("EDGEDEPLOY_TEST_NCS2")
    if not address:
        pytest.skip("set EDGEDEPLOY_TEST_OAK or EDGEDEPLOY_TEST_NCS2 to a device's address")
    for seed in range(30):
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(random_model(seed), Path(folder, "model.onnx"))
            build = edgedeploy.build(Path(folder, "model.onnx"), "myriad", Path(folder, "build"))
            inputs, _ = build.sample()
            simulated, real = build.run(inputs), build.run(inputs, device=address)
        assert max(relative_error(real[name], simulated[name]) for name in real) <= PUBLISHED_ERROR, seed
