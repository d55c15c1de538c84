"""ONNX files that hold one vendor's node build for every target."""

import re

import numpy as np
import pytest
from onnx import TensorProto, helper

import edgedeploy
from edgedeploy.custom import nms_plugins
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.normalise.normalise import normalise
from edgedeploy.recipe.schema import Settings
from edgedeploy.support.journal import Journal
from edgedeploy.verify.matching import set_error
from edgedeploy.verify.sets import find_sets
from tests.support.models import Const, assert_same, normal, single_node
from tests.support.projects import by_ort, normalised, parse, project

random = np.random.default_rng(0)
CORNERS = np.float32(np.sort(random.integers(0, 64, (2, 40, 2, 2)), 2).reshape(2, 40, 4) + np.array([0, 0, 4, 4])) / 64
SCORES = np.float32(random.permutation(240).reshape(2, 40, 3) / 256)  # which FP16 tells apart
EFFICIENT = {"score_threshold": 0.5, "iou_threshold": 0.41, "max_output_boxes": 12, "plugin_version": "1"}
BATCHED = {"shareLocation": 1, "backgroundLabelId": -1, "numClasses": 3, "topK": 40, "keepTopK": 12}
BATCHED |= {"scoreThreshold": 0.5, "iouThreshold": 0.41}
JOINED = {"background_label_id": -1, "num_classes": 3, "topk": 40, "keep_topk": 12, "clip_boxes": 0}
JOINED |= {"score_threshold": 0.5, "iou_threshold": 0.41, "is_normalized": 0}
PLUGINS = {
    "plain": ("TRT::EfficientNMS_TRT", [CORNERS, SCORES], EFFICIENT),
    "no domain": ("EfficientNMS_TRT", [CORNERS, SCORES], EFFICIENT | {"background_class": [1]}),
    "logits": (
        "TRT::EfficientNMS_TRT",
        [CORNERS, SCORES * 4 - 3],
        EFFICIENT | {"score_activation": 1, "box_coding": 1},
    ),
    "anchors": ("TRT::EfficientNMS_TRT", [CORNERS - 0.5, SCORES, Const(CORNERS[:1])], EFFICIENT | {"box_coding": 1}),
    "agnostic": ("TRT::EfficientNMS_TRT", [CORNERS, SCORES], EFFICIENT | {"class_agnostic": 1}),
    "batched": ("BatchedNMS_TRT", [CORNERS[:, :, None], SCORES], BATCHED | {"topK": 5, "backgroundLabelId": 0}),
    "pixels": (
        "BatchedNMSDynamic_TRT",
        [CORNERS[:, :, None] * 64, SCORES],
        BATCHED | {"isNormalized": 0, "clipBoxes": 0},
    ),
    "mmdeploy": ("mmdeploy::TRTBatchedNMS", [CORNERS[:, :, None] * 64, SCORES], JOINED),
}


def node_model(op, *operands, outputs=1, **attrs):
    model, feeds = single_node(op, *operands, outputs=outputs, opset=17, **attrs)
    for port in model.graph.output:
        if not port.type.tensor_type.elem_type:
            port.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    return model, feeds


@pytest.mark.parametrize("target", ["myriad", "trt", "jetson-nano"])
@pytest.mark.parametrize("name", PLUGINS)
def test_an_nms_plugin_runs_on_the_device(tmp_path, name, target):
    op, operands, attrs = PLUGINS[name]
    model, feeds = node_model(op, *operands, outputs=2 if name == "mmdeploy" else 4, **attrs)
    build = edgedeploy.build(project(tmp_path, model, feeds), target, tmp_path / "out")
    plain = {key: tuple(value) if isinstance(value, list) else value for key, value in attrs.items()}
    arrays = [getattr(each, "array", each) for each in operands]
    expected = nms_plugins.BUILT_IN[op.rpartition("::")[2]].reference(arrays, plain)
    assert build.manifest.host_ops == {}
    assert name == "mmdeploy" or expected[0].min() > 3
    for got, wanted in zip(build.run(feeds).values(), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=0.004)


def test_the_plugins_reference_on_boxes_that_can_be_followed_by_hand():
    boxes = np.float32([[[0, 0, 2, 2], [0, 0, 2, 1.9], [3, 3, 4, 4]]])
    scores = np.float32([[[0.9, 0.0], [0.8, 0.7], [0.6, 0.4]]])
    for agnostic, kept in ((0, [0.9, 0.7, 0.6]), (1, [0.9, 0.6, 0])):
        attrs = EFFICIENT | {"max_output_boxes": 3, "class_agnostic": agnostic}
        count, _, best, _ = nms_plugins.EFFICIENT.reference([boxes, scores], attrs)
        assert (count.tolist(), best[0].tolist()) == ([[3 - agnostic]], pytest.approx(kept))


X, REGIONS = normal(1, 4, 8, 8), np.float32([[0, 1, 2, 9, 7], [0, 0, 1, 30, 29]])
POOLED = {"output_height": 2, "output_width": 3, "sampling_ratio": 2}
WINDOW = {"stride": [1, 1], "padding": [1, 1], "dilation": [1, 1], "groups": 1, "deform_groups": 1}
OFFSETS, MASK, KERNEL = normal(1, 18, 8, 8, seed=1), normal(1, 9, 8, 8, seed=2), Const(normal(2, 4, 3, 3))


def standard(op, *operands, **attrs):
    return by_ort(*single_node(op, *operands, opset=21, **attrs))["y0"]


def aligned(x, regions, scale):
    return standard("RoiAlign", x, regions[:, 1:], np.int64(regions[:, 0]), spatial_scale=scale, **POOLED)


def attended(values, points, weights):
    """Of one level of 4 by 4, at points that are the centres of its cells."""
    cells = (points[0, :, :, 0] * 4).astype(int) @ [1, 4]  # queries, heads, points
    picked = values[0][cells, np.arange(2)[:, None]]
    return (picked * weights[0, :, :, 0, :, None]).sum(2).reshape(1, 3, -1)


ATTENTION = normal(1, 16, 2, 5), np.float32(random.integers(0, 4, (1, 3, 2, 1, 2, 2)) + 0.5) / 4, normal(1, 3, 2, 1, 2)
MMLAB = {
    "mmcv::MMCVDeformConv2d": (
        [X, OFFSETS, KERNEL],
        WINDOW,
        lambda: standard("DeformConv", X, KERNEL, OFFSETS, pads=[1] * 4),
    ),
    "mmdeploy::MMCVModulatedDeformConv2d": (
        [X, OFFSETS, MASK, KERNEL],
        WINDOW,
        lambda: standard("DeformConv", X, KERNEL, OFFSETS, None, MASK, pads=[1] * 4),
    ),
    "mmdeploy::grid_sampler": (
        [X, normal(1, 3, 3, 2)],
        {"interpolation_mode": 0, "padding_mode": 1, "align_corners": 1},
        lambda: standard("GridSample", X, normal(1, 3, 3, 2), padding_mode="border", align_corners=1),
    ),
    "mmcv::MMCVRoiAlign": (
        [X, REGIONS],
        POOLED | {"spatial_scale": 0.25, "mode": "avg", "aligned": 1},
        lambda: aligned(X, REGIONS, 0.25),
    ),
    "mmdeploy::MMCVMultiLevelRoiAlign": (
        [REGIONS, X, X[..., :4, :4].copy()],
        POOLED | {"featmap_strides": [4.0, 8.0], "finest_scale": 8, "aligned": 1},
        lambda: np.concatenate([aligned(X, REGIONS[:1], 1 / 4), aligned(X[..., :4, :4].copy(), REGIONS[1:], 1 / 8)]),
    ),
    "mmdeploy::MMCVMultiScaleDeformableAttention": (
        [ATTENTION[0], Const(np.int64([[4, 4]])), Const(np.int64([0])), *ATTENTION[1:]],
        {},
        lambda: attended(*ATTENTION),
    ),
    "mmdeploy::TRTInstanceNormalization": (
        [X, Const(np.ones(4, "float32")), Const(np.zeros(4, "float32"))],
        {"epsilon": 0.5},
        lambda: (X - X.mean((2, 3), keepdims=True)) / np.sqrt(X.var((2, 3), keepdims=True) + 0.5),
    ),
    "mmdeploy::TRTBicubicInterpolate": (
        [X],
        {"scale_factor": [2.0, 1.5], "align_corners": 0},
        lambda: standard("Resize", X, None, Const(np.float32([1, 1, 2, 1.5])), mode="cubic"),
    ),
    "mmdeploy::GatherTopk": ([X[0], np.int64([[7, 0]] * 4)], {}, lambda: X[0][:, [7, 0]]),
}


@pytest.mark.parametrize("op", MMLAB)
def test_an_operator_of_mmlabs_becomes_standard_ones(op):
    operands, attrs, expected = MMLAB[op]
    model, feeds = node_model(op, *operands, **attrs)
    assert_same(Runner(normalised(model).graph)(feeds), {"y0": expected()})


TABLE, LINEAR = normal(5, 3), {"coefficients": normal(6).tolist(), "intercepts": [0.5, -1.0]}
MACHINE = {"n_supports": 2, "support_vectors": normal(6).tolist(), "coefficients": [1.0, -0.5], "rho": [0.1]}
MACHINE |= {"kernel_params": [0.3, 0.2, 3.0]}
CLASSICAL = [
    ("Scaler", [TABLE], {"offset": [1.0, 2.0, 3.0], "scale": [0.5, 2.0, -1.0]}),
    *(("Normalizer", [TABLE], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Binarizer", [TABLE], {"threshold": 0.2}),
    (
        "Imputer",
        [np.where(TABLE > 0, TABLE, -1)],
        {"imputed_value_floats": [7.0, 8.0, 9.0], "replaced_value_float": -1.0},
    ),
    ("ArrayFeatureExtractor", [TABLE, Const(np.int64([2, 0]))], {}),
    ("FeatureVectorizer", [TABLE, TABLE + 1], {"inputdimensions": [3, 3]}),
    ("OneHotEncoder", [np.int64([[3], [9], [4]])], {"cats_int64s": [9, 3, 5]}),
    ("LinearRegressor", [TABLE], LINEAR | {"targets": 2}),
    ("SVMRegressor", [TABLE], {"coefficients": [1.0, -0.5, 2.0], "rho": [0.1], "kernel_params": [0.0, 0.0, 0.0]}),
    *(("SVMRegressor", [TABLE], MACHINE | {"kernel_type": kind}) for kind in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    *(
        ("LinearClassifier", [TABLE], LINEAR | {"classlabels_ints": [4, 7], "post_transform": name})
        for name in ("NONE", "SOFTMAX", "LOGISTIC")
    ),
]


@pytest.mark.parametrize("target", ["myriad", "trt"])
@pytest.mark.parametrize(("op", "operands", "attrs"), CLASSICAL, ids=[each[0] for each in CLASSICAL])
def test_a_classical_operator_is_onnx_runtimes(tmp_path, op, operands, attrs, target):
    model, feeds = node_model(f"ai.onnx.ml::{op}", *operands, outputs=1 + (op == "LinearClassifier"), **attrs)
    build = edgedeploy.build(project(tmp_path, model, feeds), target, tmp_path / "out")
    assert (build.manifest.host_ops, build.manifest.doubts) == ({}, ())
    for name, wanted in by_ort(model, feeds).items():
        np.testing.assert_allclose(build.run(feeds)[name], wanted, atol=0.01)


@pytest.mark.parametrize("target", ["myriad", "trt"])
def test_paddles_squeeze_behind_nms_stays_on_the_device(tmp_path, target):
    model = parse(
        """g (float[1, 40, 4] boxes, float[1, 1, 40] scores) => (float[N, 4] kept)
            <int64[1] most = {12}, float[1] iou = {0.41}, float[1] least = {0.5},
             int64[1] last = {2}, int64 zero = {0}> {
            chosen = NonMaxSuppression(boxes, scores, most, iou, least)
            column = Gather<axis = 1>(chosen, last)
            index = Squeeze(column)
            own = Gather(boxes, zero)
            kept = Gather(own, index)
        }"""
    )
    feeds = {"boxes": CORNERS[:1], "scores": SCORES[:1, None, :, 0]}
    build = edgedeploy.build(project(tmp_path, model, feeds), target, tmp_path / "out")
    assert build.manifest.host_ops == {}
    assert_same(build.run(feeds), by_ort(model, feeds))


@pytest.mark.parametrize("target", ["myriad", "trt"])
@pytest.mark.parametrize(("offset", "kept"), [(0, [2, 0, 1]), (1, [2, 0])])
def test_mmcvs_suppression_counts_the_end_pixels_if_it_is_told_to(tmp_path, offset, kept, target):
    boxes, scores = np.float32([[0, 0, 2, 2], [1, 0, 3, 2], [5, 5, 6, 6]]), np.float32([0.5, -0.25, 0.75])
    model, feeds = node_model("mmcv::NonMaxSuppression", boxes, scores, iou_threshold=0.4, offset=offset)
    build = edgedeploy.build(project(tmp_path, model, feeds), target, tmp_path / "out")
    assert (build.run(feeds)["y0"].tolist(), build.manifest.host_ops) == (kept, {})


def test_a_zip_map_gives_way_to_its_table(tmp_path):
    model = parse(
        """g (float[5, 3] x) => (seq(map(int64, float)) chances) {
            table = Softmax(x)
            chances = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 7, 9]>(table)
        }""",
        domains=["ai.onnx.ml"],
    )
    build = edgedeploy.build(project(tmp_path, model), "myriad", tmp_path / "out")
    expected = [list(row.values()) for row in by_ort(model, {"x": TABLE})["chances"]]
    np.testing.assert_allclose(build.run({"x": TABLE})["table"], expected, atol=0.002)
    assert any("'chances' is a ZipMap" in note for note in build.manifest.notes)

    model.graph.node.append(helper.make_node("Identity", ["chances"], ["copy"]))
    model.graph.output[0].name = "copy"
    with pytest.raises(edgedeploy.EdgeDeployError, match=r"other than tensors\n.*outputs: \[table\]"):
        edgedeploy.build(project(tmp_path, model), "myriad", tmp_path / "out")


def test_labels_that_are_text_are_left_out_and_the_scores_stay_on_the_device(tmp_path):
    model = parse(
        """g (float[5, 3] x) => (string[5] label, float[5, 2] scores) {
            label, scores = ai.onnx.ml.LinearClassifier<classlabels_strings = ["cat", "dog"],
                post_transform = "SOFTMAX", coefficients = [1.0, 0.5, -1.0, 0.0, 0.25, 1.0], intercepts = [0.5, 0.0]>(x)
        }""",
        domains=["ai.onnx.ml"],
    )
    build = edgedeploy.build(project(tmp_path, model), "myriad", tmp_path / "out")
    got = build.run({"x": TABLE})
    assert (list(got), build.manifest.host_ops) == (["scores"], {})
    np.testing.assert_allclose(got["scores"], by_ort(model, {"x": TABLE})["scores"], atol=0.002)
    assert "'label' is text" in build.manifest.warnings[0]
    with pytest.raises(edgedeploy.EdgeDeployError, match=r"'label' is text.*\n.*outputs:"):
        edgedeploy.build(project(tmp_path, model, outputs=["label"]), "myriad", tmp_path / "out")


def test_a_split_names_the_node_that_forced_it(tmp_path):
    model = parse(
        "g (float[4, 4] x) => (float[4, 4] y) { a = Relu(x) [odd] b = com.microsoft.Inverse(a) y = Neg(b) }",
        domains=["com.microsoft"],
    )
    recipe = project(tmp_path, model, {"x": np.eye(4, dtype="float32") + 0.25})
    (warning,) = edgedeploy.build(recipe, "myriad", tmp_path / "out").manifest.warnings
    assert re.search("'odd'.*The cause: com.microsoft::Inverse is not a standard operator", warning)


def near_tie(name):
    """The plugin on one image, whose two best boxes lie apart and have scores that FP16 cannot tell apart."""
    op, operands, attrs = PLUGINS[name]
    boxes, scores, *anchors = (each if isinstance(each, Const) else each[:1].copy() for each in operands)
    boxes[0, 1] = boxes[0, 0] + boxes.max() * 2
    scores[0, :2, 2] = 0.9584, 0.9586
    scores[0, 2:] = np.minimum(scores[0, 2:], scores[0, 2:] * 0.9)
    return node_model(op, boxes, scores, *anchors, outputs=2 if name == "mmdeploy" else 4, **attrs)


@pytest.mark.parametrize("name", ["plain", "agnostic", "pixels"])
def test_two_scores_that_tie_in_fp16_may_swap_behind_a_plugin(tmp_path, name):
    model, feeds = near_tie(name)
    build = edgedeploy.build(project(tmp_path, model, feeds), "myriad", tmp_path / "out")
    got = build.run(feeds)
    assert got["y2"][0, 0] == got["y2"][0, 1] == pytest.approx(0.9585, abs=0.001)


@pytest.mark.parametrize("name", PLUGINS)
def test_behind_a_plugin_only_a_near_tie_excuses_another_order(name):
    model, feeds = near_tie(name)
    source = normalise(model, {}, None, Settings(source={"path": "model.onnx"}), nms_plugins.BUILT_IN, Journal())
    (group,), expected = find_sets(source.graph), Runner(source.stored)(feeds)

    def passes(rows=range(12), **changed):
        got = {key: array[:, list(rows)] if array.shape[1] > 1 else array for key, array in expected.items()}
        return set_error(group, expected, got | changed, 0.02) <= 0.02

    assert passes([1, 0, *range(2, 12)])
    assert not passes([2, 1, 0, *range(3, 12)])
    assert not passes([0, 0, *range(2, 12)])
    for key, array in expected.items():
        assert not passes(**{key: array + (1 if array.dtype.kind == "i" else array.max() / 4)}), key
