"""IRs that OpenVINO's own tools wrote, against its own runtime."""

import re
import shutil

import numpy as np
import onnx
import pytest
import yaml

import edgedeploy
from edgedeploy.graph.runner import Runner
from edgedeploy.pipeline.runner import run
from edgedeploy.pipeline.session import Session
from edgedeploy.pipeline.targets.recipes import load_recipe
from tests.support.cases import check_cases
from tests.support.intel import model_optimizer, run_zoo
from tests.support.ir_zoo import CASES
from tests.support.models import assert_same, normal
from tests.support.projects import by_ort, parse
from tests.support.sources import locate, run_reference


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    return run_zoo("ir", tmp_path_factory.mktemp("ir"))


def imported(path, feed):
    with Session() as session:
        graph = run(session.plan(load_recipe(path), "myriad"), session, "normalise")["normalise"].graph
    return Runner(graph)(feed)


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"roi_pool"}))
def test_layers_compute_what_openvino_does(zoo, name):
    feed = {"x": normal(*CASES[name][0], seed=1)}
    expected = run_reference(locate(zoo / f"{name}.xml"), feed)
    assert_same(imported(zoo / f"{name}.xml", feed), expected, 1e-4)


def test_roi_pooling_is_right_once_it_is_repaired(zoo, tmp_path):
    build = edgedeploy.build(zoo / "roi_pool.xml", "myriad", tmp_path)
    assert (build.manifest.reference, build.manifest.doubts) == ("OpenVINO 2022.1.0", ())


def test_group_normalisation_which_is_newer_than_the_pinned_runtime(tmp_path):
    x, gain = normal(1, 4, 6), normal(4, seed=1)
    ports = "<input><port id='0'/><port id='1'/><port id='2'/></input><output><port id='3' names='y'/></output>"
    links = [(0, 0, 2, 0), (1, 0, 2, 1), (1, 0, 2, 2), (2, 3, 3, 0)]
    edges = "".join("<edge from-layer='{}' from-port='{}' to-layer='{}' to-port='{}'/>".format(*each) for each in links)
    (tmp_path / "net.bin").write_bytes(gain.tobytes())
    (tmp_path / "net.xml").write_text(
        f"""<?xml version="1.0"?><net name="net" version="11"><layers>
        <layer id="0" name="x" type="Parameter" version="opset1"><data shape="1,4,6" element_type="f32"/>
            <output><port id="0" names="x"><dim>1</dim><dim>4</dim><dim>6</dim></port></output></layer>
        <layer id="1" name="gain" type="Const" version="opset1">
            <data shape="4" element_type="f32" offset="0" size="16"/>
            <output><port id="0"><dim>4</dim></port></output></layer>
        <layer id="2" name="y" type="GroupNormalization" version="opset12"><data num_groups="2" epsilon="0.25"/>
            {ports}</layer>
        <layer id="3" name="end" type="Result" version="opset1"><input><port id="0"/></input></layer>
        </layers><edges>{edges}</edges></net>"""
    )
    groups = x.reshape(2, 12)
    plain = (groups - groups.mean(1, keepdims=True)) / np.sqrt(groups.var(1, keepdims=True) + 0.25)
    assert_same(imported(tmp_path / "net.xml", {"x": x}), {"y": (plain.reshape(x.shape) + 1) * gain[:, None]})


def test_a_loop_and_a_branch_are_converted(tmp_path):
    model = parse(
        """net (float[3, 4] x) => (float[4] last, float[3, 4] each, float[3, 4] chosen)
            <int64 n = {3}, bool go = {1}, float[4] start = {1, 2, 3, 4}, float zero = {0}> {
            last, each = Loop<body = b (int64 i, bool c, float[4] s) => (bool d, float[4] t, float[4] u) {
                d = Identity(c)
                row = Gather(x, i)
                t = Mul(s, row)
                u = Tanh(t)
            }>(n, go, start)
            total = ReduceSum<keepdims = 0>(x)
            positive = Greater(total, zero)
            chosen = If<then_branch = y () => (float[3, 4] a) { a = Relu(x) },
                else_branch = z () => (float[3, 4] e) { e = Neg(x) }>(positive)
        }""",
        opset=13,
    )
    model.ir_version = 7
    onnx.save(model, tmp_path / "net.onnx")
    xml = model_optimizer(tmp_path / "net.onnx", tmp_path)
    for feed in ({"x": normal(3, 4) + shift} for shift in (-1, 1)):
        assert_same(imported(xml, feed), by_ort(model, feed))


@pytest.mark.parametrize("target", ["myriad", "trt"])
def test_version_10_in_fp16_builds_under_its_layers_names_and_at_another_size(zoo, tmp_path, target):
    assert re.search(r'<net [^>]*version="10"', (zoo / "old.xml").read_text())
    build = edgedeploy.build(zoo / "old.bin", target, tmp_path / "out", inputs={"data": (1, 4, 12, 8)})
    assert [(port.name, port.signature) for port in build.manifest.outputs] == [("features", "float32[1, 3, 6, 8]")]
    assert (build.manifest.reference, build.manifest.doubts) == ("OpenVINO 2022.1.0", ())


@pytest.mark.parametrize("target", ["myriad", "trt", "jetson-nano"])
def test_caffes_ssd_runs_wholly_on_the_device(tmp_path, target):
    build = edgedeploy.build(run_zoo("caffe", tmp_path) / "ssd.caffemodel", target, tmp_path / "out")
    feed, expected = build.sample()
    assert (build.manifest.host_ops, build.manifest.doubts) == ({}, ())
    assert (expected["detection_out"][0, 0, :, 2] > 0.5).sum() > 1
    np.testing.assert_allclose(build.run(feed)["detection_out"], expected["detection_out"], atol=0.01)


@pytest.mark.parametrize("target", ["myriad", "trt"])
def test_the_shared_models_are_right_after_model_optimizer(shared, tmp_path, target):
    for name in ("ultraface", "yunet", "fastestdet", "yolox_nms"):
        case = shutil.copytree(shared / "cases/models" / name, tmp_path / name, copy_function=shutil.copyfile)
        case.chmod(0o755)
        model_optimizer(case / "model.onnx", case, "--data_type", "FP16" if name != "yolox_nms" else "FP32")
        (case / "model.onnx").unlink()
        recipe = yaml.safe_load((case / "recipe.yaml").read_text())
        (case / "recipe.yaml").write_text(yaml.safe_dump(recipe | {"source": "model.xml"}))
    assert check_cases(shared, tmp_path, target) == {}


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda xml: xml.with_suffix(".bin").unlink(), "missing-weights.*\n.*as old.bin"),
        (lambda xml: xml.with_suffix(".bin").write_bytes(b"\0\0"), "old.bin is truncated"),
        (lambda xml: xml.write_text(xml.read_text()[:900]), "old.xml is truncated"),
        (lambda xml: xml.write_text(xml.read_text().replace('version="10"', 'version="7"')), "version 7"),
        (
            lambda xml: xml.write_text(re.sub('type="Re[Ll][Uu]"', 'type="Odd"', xml.read_text())),
            r"'features' \(Odd\).*\n.*outputs: \[",
        ),
    ],
)
def test_an_ir_that_cannot_be_read_says_why(zoo, tmp_path, damage, words):
    for suffix in (".xml", ".bin"):
        shutil.copyfile(zoo / f"old{suffix}", tmp_path / f"old{suffix}")
    damage(tmp_path / "old.xml")
    with pytest.raises(edgedeploy.EdgeDeployError, match=words):
        edgedeploy.build(tmp_path / "old.xml", "myriad", tmp_path / "out")


def test_todays_pooling_and_resizing_are_verified_by_the_pinned_openvino(tmp_path):
    def layer(number, kind, opset, data, inputs, outputs):
        dims = "".join(f"<dim>{size}</dim>" for size in outputs[0]) if outputs else ""
        ports = "".join(f'<port id="{index}"/>' for index in range(inputs))
        made = "".join(f'<port id="{inputs + index}" precision="FP32">{dims}</port>' for index in range(len(outputs)))
        head = f'<layer id="{number}" name="{kind}" type="{kind}" version="opset{opset}"><data {data}/>'
        return f"{head}<input>{ports}</input><output>{made}</output></layer>"

    pool = 'strides="2,2" dilations="1,1" pads_begin="0,0" pads_end="0,0" kernel="2,2" rounding_type="floor"'
    resize = 'mode="nearest" shape_calculation_mode="scales" coordinate_transformation_mode="asymmetric"'
    layers = [
        layer(0, "Parameter", 1, 'shape="1,1,4,4" element_type="f32"', 0, [(1, 1, 4, 4)]),
        layer(1, "MaxPool", 14, f'{pool} auto_pad="explicit" index_element_type="i64" axis="0"', 1, [(1, 1, 2, 2)] * 2),
        layer(2, "Const", 1, 'shape="4" element_type="f32" offset="0" size="16"', 0, [(4,)]),
        layer(
            3,
            "Interpolate",
            11,
            f'{resize} nearest_mode="floor" antialias="false" pads_begin="0" pads_end="0" cube_coeff="-0.75"',
            2,
            [(1, 1, 4, 4)],
        ),
        layer(4, "Result", 1, "", 1, []),
    ]
    links = (0, 0, 1, 0), (1, 1, 3, 0), (2, 0, 3, 1), (3, 2, 4, 0)
    edges = "".join('<edge from-layer="{}" from-port="{}" to-layer="{}" to-port="{}"/>'.format(*each) for each in links)
    (folder := tmp_path / "best_openvino_model").mkdir()
    (folder / "best.xml").write_text(
        f'<net name="n" version="11"><layers>{"".join(layers)}</layers><edges>{edges}</edges></net>'
    )
    np.float32([1, 1, 2, 2]).tofile(folder / "best.bin")
    build = edgedeploy.build(folder, "jetson-orin", tmp_path / "out")
    (got,) = build.run({"Parameter": np.arange(16, dtype="float32").reshape(1, 1, 4, 4)}).values()
    assert got[0, 0].tolist() == np.kron([[5, 7], [13, 15]], np.ones((2, 2))).tolist()
