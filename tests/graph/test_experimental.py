"""The operators that ONNX has dropped or redefined, against ONNX Runtime."""

import numpy as np
import pytest

import edgedeploy
from edgedeploy.graph.runner import Runner
from tests.support.models import Const, assert_same, normal, single_node
from tests.support.projects import by_ort, normalised, parse, project

X = normal(2, 3, 6, 7)
FORMS = [
    ("Affine", [], {}),
    ("Affine", [], {"alpha": 2.0, "beta": -0.5}),
    ("Scale", [], {"scale": 0.25}),
    ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, -2.0, 3.0]}),
    ("ScaledTanh", [], {"alpha": 1.7, "beta": 0.6}),
    ("ParametricSoftplus", [], {"alpha": 0.5, "beta": -3.0}),
    ("ThresholdedRelu", [], {}),
    ("ThresholdedRelu", [], {"alpha": 0.3}),
    ("Crop", [], {"border": [1, 2, 3, 1]}),
    ("Crop", [], {"border": [2, 1, 0, 0]}),
    ("Crop", [], {"border": [2, 1, 0, 0], "scale": [3, 4]}),
    ("DynamicSlice", [Const([1, -4]), Const([99, -1]), Const([3, 2])], {}),
    ("DynamicSlice", [Const([0, 1], "int32"), Const([1, 3], "int32")], {}),
    ("MeanVarianceNormalization", [], {}),
    ("MeanVarianceNormalization", [], {"across_channels": 1}),
    ("MeanVarianceNormalization", [], {"normalize_variance": 0}),
]


@pytest.mark.parametrize(("op", "operands", "attrs"), FORMS, ids=[each[0] for each in FORMS])
def test_an_early_operator_is_onnx_runtimes(op, operands, attrs):
    model, feeds = single_node(op, X, *operands, opset=8, **attrs)
    source = normalised(model)
    assert_same(Runner(source.graph)(feeds), by_ort(model, feeds))
    assert not source.mixed_opsets


@pytest.mark.parametrize("target", ["myriad", "trt"])
def test_a_model_of_them_all_builds_and_is_verified_against_onnx_runtime(tmp_path, target):
    model = parse(
        """g (float[1, 3, 6, 7] x) => (float[1, 3, 3, 4] y)
            <int64[1] from = {1}, int64[1] to = {5}, int64[1] on = {3}> {
            a = ImageScaler<scale = 0.5, bias = [0.1, -0.2, 0.3]>(x)
            b = MeanVarianceNormalization<across_channels = 1>(a)
            c = Crop<border = [1, 2, 0, 1]>(b)
            d = ScaledTanh<alpha = 1.7, beta = 0.6>(c)
            e = ParametricSoftplus<alpha = 0.5, beta = 2.0>(d)
            f = Affine<alpha = 2.0, beta = -0.5>(e)
            g = ThresholdedRelu<alpha = 0.0>(f)
            h = DynamicSlice(g, from, to, on)
            y = Scale<scale = 3.0>(h)
        }""",
        opset=7,
    )
    build = edgedeploy.build(project(tmp_path, model), target, tmp_path / "out")
    assert_same(build.run({"x": X[:1]}), by_ort(model, {"x": X[:1]}), 0.01)
    assert (build.manifest.host_ops, build.manifest.doubts) == ({}, ())
    assert "source" not in build.manifest.reference


@pytest.mark.parametrize(("opset", "attrs"), [(17, {"scale": 2.0}), (8, {"factor": 2.0})])
def test_somebodys_own_operator_of_the_same_name_is_not_guessed(tmp_path, opset, attrs):
    model, feeds = single_node("Scale", np.float32([1, 2]), opset=opset, **attrs)
    with pytest.raises(edgedeploy.EdgeDeployError, match="Scale is not a standard operator"):
        edgedeploy.build(project(tmp_path, model, feeds), "myriad", tmp_path / "out")
