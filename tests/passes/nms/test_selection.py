import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgedeploy.graph.load import load
from edgedeploy.passes.nms.padder import pad_graph
from edgedeploy.passes.precision.emulate import emulate
from tests.support.detection import (
    METHODS,
    by_runtime,
    crowd,
    distinct,
    floats,
    integers,
    nms_model,
    parse,
    run_trimmed,
    yolo_head,
    yolo_model,
)
from tests.support.models import assert_same

each_method = pytest.mark.parametrize("method", METHODS)


def lowered(model, method):
    result = pad_graph(load(model), METHODS[method]())
    assert not result.left
    assert all(value.is_static for value in result.graph.outputs.values())
    return result.graph


def in_half(graph, feeds):
    return run_trimmed(emulate(graph, "fp16", typed=False), feeds, graph.lengths)


@each_method
@settings(max_examples=12)
@given(
    seed=st.integers(0, 99),
    shape=st.tuples(st.integers(1, 2), st.integers(1, 3), st.integers(1, 40)),
    limit=st.sampled_from([0, 1, 4, 12, 2**62]),
    iou=st.sampled_from([0.0, 0.3, 0.6, 1.0]),
    threshold=st.sampled_from([-1e9, -1.0, 0.4, 2.0]),
    centred=st.integers(0, 1),
)
def test_every_method_selects_what_onnx_runtime_does(method, seed, shape, limit, iou, threshold, centred):
    model = nms_model(*shape, limit, iou, threshold, centred)
    feeds = {"boxes": crowd(seed, shape[0], shape[2], scale=1 + 500 * (seed % 2)), "scores": distinct(seed, *shape)}
    assert_same(run_trimmed(lowered(model, method), feeds), by_runtime(model, feeds))


@each_method
def test_a_box_whose_suppressor_was_suppressed_survives(method):
    left = np.arange(12, dtype="float32")
    boxes = np.stack([left * 0, left, left * 0 + 1, left + 4], axis=1)[None]  # only neighbours overlap by over a half
    feeds = {"boxes": boxes, "scores": (0.9 - left / 100)[None, None]}
    rows = run_trimmed(lowered(nms_model(1, 1, 12, 12), method), feeds)["rows"]
    assert rows[:, 2].tolist() == [0, 2, 4, 6, 8, 10]


@each_method
def test_an_overlap_at_the_threshold_and_an_empty_box_suppress_nothing(method):
    boxes = np.array([[[0, 0, 1, 2], [0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 0, 1]]], "float32")
    feeds = {"boxes": boxes, "scores": np.array([[[0.9, 0.8, 0.7, 0.6]]], "float32")}
    assert run_trimmed(lowered(nms_model(1, 1, 4, 9), method), feeds)["rows"][:, 2].tolist() == [0, 1, 2, 3]


@each_method
def test_fp16_keeps_large_pixel_boxes_and_indices_past_2048(method):
    boxes, scores = np.zeros((1, 5000, 4), "float32"), np.zeros((1, 1, 5000), "float32")
    boxes[0, [4999, 3001, 2051]] = [[0, 0, 1000, 1000], [20, 20, 1020, 1020], [900, 900, 1900, 1900]]
    scores[0, 0, [4999, 3001, 2051]] = [0.9, 0.8, 0.7]
    rows = in_half(lowered(nms_model(1, 1, 5000, 3), method), {"boxes": boxes, "scores": scores})["rows"]
    assert rows[:, 2].tolist() == [4999, 2051]


@each_method
@pytest.mark.parametrize("style", ["v5", "v7", "v8"])
def test_yolo_exports_hold_in_fp16(method, style):
    classes = 4 if style == "v8" else 80
    model, feeds = yolo_model(style, 200, classes), {"head": yolo_head(1, 200, classes)}
    graph, expected = lowered(model, method), by_runtime(model, feeds)
    assert len(expected["detections"]) >= 5
    assert_same(run_trimmed(graph, feeds), expected)
    assert_same(in_half(graph, feeds), expected, 1e-3)


@pytest.mark.parametrize("style", ["v5", "v7", "v8"])
def test_an_image_with_nothing_in_it_gives_no_rows(style):
    graph = lowered(yolo_model(style, 50, 3), "tensor")
    assert run_trimmed(graph, {"head": yolo_head(0, 50, 3, objects=0)})["detections"].shape == (0, 6)


def test_the_nms_nodes_of_a_loop_over_classes_become_one_plugin():
    names = [f"rows{label}" for label in range(6)]
    body = integers(limit=[5], one=[1]) + "\n" + floats(iou=0.5, threshold=0.2)
    for label, name in enumerate(names):
        body += f"""
            {integers(**{f"at{label}": [label]})}
            s{label} = Gather <axis = 1> (scores, at{label})
            {name} = NonMaxSuppression({"boxes" if label % 2 else "others"}, s{label}, limit, iou, threshold)"""
    model = parse("float[1, 30, 4] boxes, float[1, 30, 4] others, float[1, 6, 30] scores", " ".join(names), body)
    graph = lowered(model, "efficient")
    assert sum(node.custom is not None for node in graph.nodes) == 1
    feeds = {"boxes": crowd(0, 1, 30), "others": crowd(1, 1, 30), "scores": distinct(0, 1, 6, 30)}
    assert_same(run_trimmed(graph, feeds), by_runtime(model, feeds))


def test_limits_may_be_inputs():
    inputs = "float[1, 20, 4] boxes, float[1, 2, 20] scores, int64[1] limit, float[1] iou, float[1] threshold"
    model = parse(inputs, "rows", "rows = NonMaxSuppression(boxes, scores, limit, iou, threshold)")
    limits = {"limit": np.array([3]), "iou": np.array([0.2], "float32"), "threshold": np.array([0.5], "float32")}
    feeds = {"boxes": crowd(0, 1, 20), "scores": distinct(0, 1, 2, 20), **limits}
    assert_same(run_trimmed(lowered(model, "tensor"), feeds), by_runtime(model, feeds))
