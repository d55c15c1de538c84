import numpy as np
import pytest

import edgedeploy
from edgedeploy import sources
from edgedeploy.sources import Request
from tests.support.models import assert_same, normal
from tests.support.sources import PORTABLE, imported_graph, locate, run_imported, run_reference, sample
from tests.support.tflite import custom_op_model


@pytest.mark.parametrize("name", PORTABLE)
def test_ops_compute_what_tensorflow_does(zoo, tmp_path, name):
    feeds, expected = sample(zoo / name)
    assert_same(run_imported(locate(zoo / "functions.tflite", signature=name), feeds, tmp_path), expected)


def test_the_reference_runs_the_chosen_signature(zoo):
    feeds, expected = sample(zoo / "pads")
    assert_same(run_reference(locate(zoo / "functions.tflite", signature="pads"), feeds), expected)


def stream_in_litert(path, steps):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    for x in steps:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        yield interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


@pytest.mark.parametrize("target", ["myriad", "trt"])
@pytest.mark.parametrize("is_cut", [False, True])
def test_a_build_carries_the_state_of_a_fused_lstm_as_litert_does_until_it_is_reset(zoo, tmp_path, target, is_cut):
    (x,) = sample(zoo / "lstm")[0].values()
    build, steps = edgedeploy.build(zoo / "lstm.tflite", target, tmp_path), normal(4, *x.shape) / 4
    taken, given = build.manifest.inputs[0].name, build.manifest.outputs[0].name
    if is_cut:
        build = edgedeploy.build(zoo / "lstm.tflite", target, tmp_path, settings={"outputs": [given]})
    expected = list(stream_in_litert(zoo / "lstm.tflite", steps))
    assert np.abs(next(stream_in_litert(zoo / "lstm.tflite", steps[1:])) - expected[1]).max() > 0.005
    for _ in range(2):
        np.testing.assert_allclose([build.run({taken: x})[given] for x in steps], expected, atol=0.001)
        build.reset()


def test_a_quantised_model_keeps_its_clamps(zoo, tmp_path):
    feeds, unclamped = sample(zoo / "quantised")
    located = locate(zoo / "quantised.tflite", signature="serving_default")
    (got,), (expected,) = run_imported(located, feeds, tmp_path).values(), run_reference(located, feeds).values()
    assert np.abs(expected - unclamped["y0"]).max() > 1
    np.testing.assert_allclose(got, expected, atol=expected.max() / 255)
    assert sources.import_model(located, Request(), tmp_path).quantised


def test_a_model_can_be_cut_at_any_tensor_with_an_input_frozen(shared, tmp_path):
    case = shared / "cases/models/traffic_ssd_quantised"
    feeds = dict(np.load(case / "inputs.npz"))
    located, state = locate(case / "model.tflite"), "raw_inputs/init_lstm_h"
    request = Request(outputs=("concat_1", "raw_outputs/lstm_c"), frozen={state: 128})
    settings = {"outputs": list(request.outputs), "inputs": {state: {"value": 128}}, "tolerance": 0.25}
    build = edgedeploy.build(case / "model.tflite", "jetson-orin", tmp_path / "out", settings=settings)
    got = build.run({name: x for name, x in feeds.items() if name != state})
    expected = run_reference(located, {**feeds, state: np.full_like(feeds[state], 128)}, request)
    for name, levels in expected.items():
        assert got[name].dtype == levels.dtype
        assert np.abs(got[name].astype(int) - levels).mean() < 1


def test_detection_post_processing_keeps_its_options(shared, tmp_path):
    case = shared / "cases/models/traffic_ssd_quantised"
    graph = imported_graph(locate(case / "model.tflite"), np.load(case / "inputs.npz"), tmp_path)
    node = graph.outputs["TFLite_Detection_PostProcess"].node
    assert node.attrs["max_detections"] == np.load(case / "expected.npz")["TFLite_Detection_PostProcess"].shape[1]
    assert {"y_scale", "nms_iou_threshold", "nms_score_threshold", "num_classes"} <= set(node.attrs)


def test_sparse_weights_are_made_dense(shared, tmp_path):
    case = shared / "cases/models/blazeface_sparse"
    got = run_imported(locate(case / "model.tflite"), dict(np.load(case / "inputs.npz")), tmp_path)
    assert_same(got, dict(np.load(case / "expected.npz")), 1e-4)


X = normal(1, 4, 6, 3)
WINDOW = [1, 2, 2, 2, 2, 0, 0, 0, 0, 0]  # a C struct: SAME, the strides, the window, no activation, computed padding


@pytest.mark.parametrize(
    ("name", "options", "inputs", "constants", "shapes"),
    [
        ("Convolution2DTransposeBias", [1, 2, 2], [X], [normal(5, 2, 2, 3), normal(5)], [(1, 8, 12, 5)]),
        ("Convolution2DTransposeBias", [2, 2, 1], [X], [normal(5, 3, 3, 3), normal(5)], [(1, 6, 13, 5)]),
        ("MaxPoolingWithArgmax2D", WINDOW, [X], [], [(1, 2, 3, 3)] * 2),
    ],
)
def test_mediapipes_ops_compute_what_litert_does(tmp_path, name, options, inputs, constants, shapes):
    located = locate(custom_op_model(tmp_path / "model.tflite", [(name, options)], inputs, constants, shapes))
    feeds = {"t0": X}
    got, expected = run_imported(located, feeds, tmp_path), run_reference(located, feeds)
    first = next(iter(expected))  # LiteRT holds a pooling's indices in a form of its own
    assert_same(got, {first: expected[first]})


def test_unpooling_puts_each_maximum_back(tmp_path):
    ops, shapes = (
        [("MaxPoolingWithArgmax2D", WINDOW), ("MaxUnpooling2D", [2, *WINDOW[1:]])],
        [(1, 2, 3, 3)] * 2 + [X.shape],
    )
    located = locate(custom_op_model(tmp_path / "model.tflite", ops, [X], [], shapes))
    largest = X.reshape(1, 2, 2, 3, 2, 3).max(axis=(2, 4)).repeat(2, 1).repeat(2, 2)
    assert_same(run_imported(located, {"t0": X}, tmp_path), {"t3": np.where(largest == X, X, 0)})
    assert_same(run_reference(located, {"t0": X}), {"t3": np.where(largest == X, X, 0)})


@pytest.mark.parametrize("target", ["myriad", "trt"])
def test_a_variable_becomes_an_input_and_an_output_that_start_at_its_value(zoo, tmp_path, target):
    build = edgedeploy.build(zoo / "streaming.tflite", target, tmp_path)
    ((name, state),) = build.manifest.state.items()
    assert (state.output, state.initial, build.manifest.doubts) == (f"{name}_next", [[1, 2, 3]], ())
    memory, carried = np.float32([[1, 2, 3]]), {}
    for x in normal(4, 1, 3):
        memory, outputs = memory * 0.5 + x, build.run({build.manifest.inputs[0].name: x, **carried})
        carried = {name: outputs[state.output]}
        np.testing.assert_allclose(outputs[build.manifest.outputs[0].name], np.tanh(memory), atol=0.005)
