import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import edgedeploy
from benchmarks.stock import stock_commands, stock_variables
from edgedeploy.graph import Graph
from edgedeploy.graph.export import export
from edgedeploy.support.errors import MissingError, ModelError
from edgedeploy.support.workers import WorkerFailure
from edgedeploy_myriad import backend, recompile
from edgedeploy_myriad.artifact.blob import read_blob
from edgedeploy_myriad.compiling import failures, local, toolchain
from edgedeploy_myriad.workarounds.fusions import respell
from tests.support.models import assert_same
from tests.support.myriad import Sketch, compile_graph


def save(graph, folder):
    export(graph, 15).save(folder / "source.onnx")
    return folder / "source.onnx"


@pytest.fixture(scope="module")
def fastestdet(shared, tmp_path_factory):
    return edgedeploy.build(
        shared / "cases/models/fastestdet/recipe.yaml", "myriad", tmp_path_factory.mktemp("b") / "b"
    )


def depthai_ports(build):
    blob = pytest.importorskip("depthai").OpenVINO.Blob(build.folder / "model.blob")
    ports = {**blob.networkInputs, **blob.networkOutputs}
    return {name: (port.dataType.name, tuple(port.dims[::-1])) for name, port in ports.items()}


def test_depthai_finds_the_ports_of_the_manifest(fastestdet):
    manifest = fastestdet.manifest
    listed = {port.graph_name: ("FP16", port.shape) for port in (*manifest.device_inputs, *manifest.device_outputs)}
    assert (
        depthai_ports(fastestdet) == listed == {"input.1": ("FP16", (1, 3, 352, 352)), "758": ("FP16", (1, 85, 22, 22))}
    )


def test_the_blob_equals_that_of_the_mo_command(fastestdet, shared, tmp_path):
    mo, _ = stock_commands(fastestdet.folder / "model.onnx", tmp_path)
    subprocess.run(mo, check=True, capture_output=True, env=stock_variables())
    ports = fastestdet.manifest.device_inputs, fastestdet.manifest.device_outputs
    local.compile_ir(tmp_path / "model.xml", tmp_path / "model.blob", *ports, 6, 120)
    assert (tmp_path / "model.blob").read_bytes() == (fastestdet.folder / "model.blob").read_bytes()


def test_the_ir_is_kept_and_the_blob_is_simulated_and_no_device_is_claimed(fastestdet):
    assert {"model.xml", "model.bin"} <= set(fastestdet.manifest.files)
    labels = {check.level: (check.label, check.passed) for check in fastestdet.manifest.checks}
    assert labels["the blob, simulated"] == ("emulated", True)
    assert labels["a Myriad X itself"] == ("not run", None)


def test_inspect_names_the_users_layers_behind_the_costly_stages(fastestdet, shared):
    names = {node.name for node in onnx.load(shared / "cases/models/fastestdet/model.onnx").graph.node}
    layers = [row["layer"] for row in backend.inspect(fastestdet.folder)["costly_layers"]]
    assert layers and set(layers) <= names


def test_recompiling_changes_the_shaves_and_repeats_the_blob_for_the_same(fastestdet):
    assert read_blob(recompile(fastestdet, 11)).shaves == 11
    assert recompile(fastestdet, 6) == (fastestdet.folder / "model.blob").read_bytes()


def test_ports_keep_odd_names_and_get_the_device_types(tmp_path):
    sketch = Sketch(lambda op, s: (*op.node("TopK", [s.f(2, 9), [3]], {"axis": 1}, 2), s.i(4) + s.i(4)))
    inputs = dict(zip(["a b:0", "x,y", "<\"é&'>"], sketch.inputs.values(), strict=True))
    outputs = dict(zip(["top.0", "$(top)/1", "名前"], sketch.graph.outputs.values(), strict=True))
    build = edgedeploy.build(save(Graph(inputs, outputs), tmp_path), "myriad", tmp_path / "build")
    assert depthai_ports(build) == {
        "a b:0": ("FP16", (2, 9)),
        "x,y": ("INT", (4,)),
        "<\"é&'>": ("INT", (4,)),
        "top.0": ("FP16", (2, 3)),
        "$(top)/1": ("INT", (2, 3)),
        "名前": ("INT", (4,)),
    }


def test_an_image_is_a_planar_u8_input(tmp_path):
    source = save(Sketch(lambda op, s: op.Conv(s.f(1, 3, 8, 8), s.w(4, 3, 3, 3))).graph, tmp_path)
    build = edgedeploy.build(source, "myriad", tmp_path / "build", settings={"inputs.x0.image.scale": 255})
    assert depthai_ports(build)["x0"] == ("U8F", (1, 3, 8, 8))


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_other_precisions_are_refused_with_the_reason(precision, tmp_path):
    source = save(Sketch(lambda op, s: op.Relu(s.f(3))).graph, tmp_path)
    with pytest.raises(edgedeploy.EdgeDeployError, match="computes only in FP16"):
        edgedeploy.build(source, "myriad", tmp_path / "build", settings={"precision": precision})


def test_a_blob_that_takes_axis_0_for_a_batch_is_refused(tmp_path, monkeypatch):
    stock = local.settings(6) | {"MYRIAD_DETECT_NETWORK_BATCH": "YES"}
    monkeypatch.setattr(local, "settings", lambda *_: stock)
    sketch = Sketch(lambda op, s: op.ReduceMean(s.f(4, 8, 16, 16), [0]))
    with pytest.raises(ModelError, match="no stage that computes a ReduceMean"):
        compile_graph(sketch.graph, sketch.feeds, tmp_path)


def test_integers_that_no_float_holds_stay_exact(tmp_path):
    sketch = Sketch(lambda op, s: s.i(8, low=2**28, high=2**29) + 1)
    assert (
        compile_graph(sketch.graph, sketch.feeds, tmp_path).outputs["y0"].tolist() == (sketch.feeds["x0"] + 1).tolist()
    )


def around(middle):
    def draw(op, s):
        x = op.Sigmoid(op.Tanh(s.f(2, 3, 4, 4)))
        with op.at("the/user's node"):
            x = middle(op, x)
        return op.Exp(op.Erf(op.Abs(x)))

    return Sketch(draw)


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        (lambda op, x: op.Sin(x), 'unsupported layer type "Sin"'),
        (lambda op, x: op.Pad(x, [1, 0, 0, 0, 0, 0, 0, 0]), "AssertionFailed: batchSize"),  # names no layer
    ],
)
def test_a_compiler_failure_gives_its_cause_the_users_node_and_a_log(middle, cause, tmp_path):
    sketch = around(middle)
    with pytest.raises(ModelError) as caught:
        compile_graph(sketch.graph, sketch.feeds, tmp_path)
    assert caught.value.message.startswith("the Myriad compiler failed at node 'the/user's node': ")
    assert cause in caught.value.message
    assert "GENERAL_ERROR" not in caught.value.message and ".cpp" not in caught.value.message
    assert cause in caught.value.log.read_text()


def test_the_node_at_which_a_compiler_hangs_is_found():
    def attempt(part, seconds):
        if any(node.op == "Floor" for node in part.nodes):
            raise WorkerFailure("compiler", "timeout", "no answer", "")

    assert failures.find_culprit(around(lambda op, x: op.Floor(x)).graph, attempt, 60).origin == "the/user's node"


def test_a_node_that_openvino_misreads_is_named(tmp_path):
    sketch = around(lambda op, x: op.Max(x, x * 3.0))  # Model Optimizer takes it for a leaky ReLU
    trial = compile_graph(sketch.graph, sketch.feeds, tmp_path).compiled.runs[0]
    assert (trial.faithful, trial.fault.node.origin) == (False, "the/user's node")


def test_the_rounding_of_weights_is_not_taken_for_a_misreading(tmp_path):
    sketch = Sketch(lambda op, s: s.feed(np.ones((1, 2), "float32")) @ np.float32([[1000.2], [-1000]]))
    trial = compile_graph(sketch.graph, sketch.feeds, tmp_path).compiled.runs[0]
    assert (trial.outputs[0]["y0"].item(), trial.faithful) == (0, True)


def test_a_scaled_norm_is_not_fused_into_something_else(tmp_path):
    def norm(op, s):
        x = op.Tanh(s.f(16, 2, 16, 8))
        largest = op.Max(op.ReduceMax(op.Abs(x), [3]), 2.0**-14)
        unit = x / largest
        return largest * op.Sqrt(op.ReduceSum(unit * unit, [3]))

    sketch = Sketch(norm)
    assert_same(compile_graph(respell(sketch.graph), sketch.feeds, tmp_path).outputs, sketch.run(), 2e-3)


def test_a_compile_is_stopped_at_its_deadline(tmp_path):
    sketch = Sketch(lambda op, s: op.Conv(s.f(1, 64, 256, 256), s.w(64, 64, 3, 3)))
    with pytest.raises(ModelError, match=r"was stopped.*: no answer after 1e-06 s(.|\n)*compile_timeout"):
        compile_graph(sketch.graph, sketch.feeds, tmp_path, deadline=1e-6)


def test_the_compiler_needs_no_libusb_from_the_system(tmp_path):
    script = tmp_path / "maps.py"
    script.write_text(
        "from openvino.pyopenvino import Core\n"
        "def libraries():\n"
        "    core = Core()\n"
        "    core.get_versions('MYRIAD')\n"
        "    return sorted({line.split(None, 5)[-1].strip() for line in open('/proc/self/maps') if 'libusb' in line})\n"
    )
    (library,) = toolchain.worker(script).call("libraries", deadline=60, reuse=False)
    assert Path(library).is_relative_to(toolchain.ENVIRONMENT.folder.resolve())


def test_another_kind_of_host_is_told_its_choices(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    with pytest.raises(MissingError, match=r"needs Linux x86-64(.|\n)*compiler=blobconverter"):
        backend.warm(backend.options())
    assert [finding.ok for finding in backend.doctor()] == [False]


def test_doctor_installs_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("EDGEDEPLOY_ENVS", str(tmp_path))
    (finding,) = backend.doctor()
    assert finding.ok and "the first build sets OpenVINO 2022.1 up" in finding.detail
    assert not list(tmp_path.iterdir())
