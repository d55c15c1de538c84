"""Conversion between opsets, judged by ONNX's checker and by ONNX Runtime on both ends."""

import numpy as np
import onnx
import pytest

from edgedeploy.graph import Decline
from edgedeploy.graph.export import export
from edgedeploy.graph.load import load
from tests.support.models import Const, assert_same, normal, single_node
from tests.support.projects import by_ort

X = normal(2, 3, 4, 5)
SCALES = Const([1.0, 1.0, 2.0, 2.0])
FLOOR = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}

FORMS = {
    "reduce_mean_18": (18, "ReduceMean", [X, Const([-1, 1])], {"keepdims": 0}),
    "reduce_sum_11": (11, "ReduceSum", [X], {"axes": [2]}),
    "reduce_max_all": (18, "ReduceMax", [X], {}),
    "softmax_11_flattens": (11, "Softmax", [X], {"axis": 1}),
    "softmax_13": (13, "Softmax", [X], {}),
    "clip_7": (7, "Clip", [X], {"min": -0.5, "max": 0.25}),
    "clip_13_max_only": (13, "Clip", [X, None, Const(0.25)], {}),
    "pad_7": (7, "Pad", [X], {"pads": [0, 0, 1, 2, 0, 0, 0, 1], "value": 1.5}),
    "pad_18_axes": (18, "Pad", [X, Const([1, 2]), None, Const([-1])], {"mode": "reflect"}),
    "slice_9": (9, "Slice", [X], {"starts": [1], "ends": [-1], "axes": [3]}),
    "slice_13": (13, "Slice", [X, Const([-3]), Const([99]), Const([-2])], {}),
    "upsample_7": (7, "Upsample", [X], {"scales": [1.0, 1.0, 2.0, 2.0], "mode": "linear"}),
    "upsample_9": (9, "Upsample", [X, SCALES], {}),
    "resize_10": (10, "Resize", [X, SCALES], {"mode": "linear"}),
    "resize_19_sizes": (19, "Resize", [X, None, None, Const([2, 3, 8, 15])], FLOOR),
    "unsqueeze_11": (11, "Unsqueeze", [X], {"axes": [0, -1]}),
    "flatten": (13, "Flatten", [X], {"axis": -1}),
    "gemm_13": (13, "Gemm", [normal(2, 3), Const(normal(3, 4))], {"alpha": 0.5}),
    "pool_same": (19, "AveragePool", [X], {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    "gather_negative": (13, "Gather", [X, Const([-1, 0])], {"axis": -2}),
    "dropout_10": (10, "Dropout", [X], {"ratio": 0.5}),
}


@pytest.mark.parametrize("ceiling", [7, 9, 10, 11, 13, 17, 21])
@pytest.mark.parametrize("form", FORMS)
def test_a_node_means_the_same_at_every_ceiling(form, ceiling):
    opset, op, operands, attrs = FORMS[form]
    source, feeds = single_node(op, *operands, opset=opset, **attrs)
    converted = export(load(source), ceiling).model()
    assert converted.opset_import[0].version == ceiling
    onnx.checker.check_model(converted, full_check=True)
    assert_same(by_ort(converted, feeds), by_ort(source, feeds))


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize("ceiling", [9, 13, 18])
def test_an_even_split_keeps_its_parts(opset, ceiling):
    attrs = {"num_outputs": 2} if opset == 18 else {}
    source, feeds = single_node("Split", X, outputs=2, opset=opset, axis=2, **attrs)
    assert_same(by_ort(export(load(source), ceiling).model(), feeds), {"y0": X[:, :, :2], "y1": X[:, :, 2:]})


def test_an_stft_of_a_rank_2_signal_is_read_as_pytorch_means_it():
    signal, window = normal(1, 32), np.hanning(8).astype("float32")
    source, feeds = single_node("STFT", signal, Const(8), Const(window), opset=17)
    spectra = np.fft.rfft(signal.reshape(1, 4, 8) * window)
    assert_same(by_ort(export(load(source), 17).model(), feeds), {"y0": np.stack([spectra.real, spectra.imag], -1)})


def test_tensorflows_half_pixel_nearest_resize_is_kept():
    attrs = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    empty = Const(np.zeros(0, "float32"))
    source, feeds = single_node("Resize", X, empty, empty, Const([2, 3, 7, 3]), opset=11, **attrs)
    assert_same(by_ort(export(load(source), 13).model(), feeds), by_ort(source, feeds))


@pytest.mark.parametrize(
    ("op", "operands", "attrs", "ceiling", "reason"),
    [
        ("Softmax", [X], {"axis": 1}, 11, "spans every axis"),
        ("Slice", [X, Const([0]), Const([4]), Const([3]), Const([2])], {}, 9, "no steps"),
        ("Resize", [X, None, SCALES], {"mode": "linear"}, 10, "asymmetrically"),
        ("AveragePool", [X], {"kernel_shape": [2, 2], "dilations": [2, 2]}, 17, "no 'dilations'"),
        ("HardSwish", [X], {}, 13, "has no HardSwish"),
        ("Clip", [X.astype("int32"), Const(0, "int32")], {}, 11, "takes no int32"),
    ],
)
def test_what_an_older_opset_cannot_say_is_declined(op, operands, attrs, ceiling, reason):
    with pytest.raises(Decline, match=reason):
        export(load(single_node(op, *operands, **attrs)[0]), ceiling)
